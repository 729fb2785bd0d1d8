//! The `kvlift` command, run as a user would, in host memory.

use serde_json::{Value, json};
use std::io::Write;
use std::process::Command;

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.stderr))
    }
}

fn kvlift(words: &str, last: Option<&std::path::Path>) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kvlift"));
    let output =
        command.env("CUDA_VISIBLE_DEVICES", "").args(words.split(' ')).args(last).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code().unwrap(), stdout, stderr }
}

/// Replays through tiers of 2 and 4 blocks, of 23,040 bytes each.
fn replay(trace: &str, flags: &str) -> Outcome {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(trace.as_bytes()).unwrap();
    let scale =
        "--model smollm2-135m --tokens-per-id 1 --primary-size 46080 --secondary-size 92160";
    kvlift(format!("replay {scale} {flags}").trim(), Some(file.path()))
}

/// 1 and 2 are computed and 2 is hit; 3 and 4 push them down; then both are loaded back.
const TRACE: &str = r#"{"hash_ids": [1, 2]}
{"hash_ids": [2]}
{"hash_ids": [3, 4]}
{"hash_ids": [1, 2]}
"#;

#[test]
fn a_replay_reports_what_the_trace_implies() {
    let outcome = replay(TRACE, "--json");
    let report = outcome.json();
    assert_eq!(outcome.status, 0);
    let blocks = ["primary_hits", "secondary_hits", "misses", "offloads", "loads"]
        .map(|key| &report[key]["blocks"]);
    assert_eq!(blocks, [1, 2, 4, 4, 2]);
    assert_eq!(report["loads"]["bytes"], 2 * 23_040);
    assert_eq!(
        report["loads"]["routes"],
        json!([{"strategy": "memcpy", "method": "cpu", "blocks": 2}])
    );
    assert_eq!([&report["verified_blocks"], &report["mismatches"]], [&json!(2), &json!([])]);
    assert_eq!(replay(TRACE, "--json --requests 2").json()["references"], 3);
    assert!(replay(TRACE, "").stdout.contains("1 of each id's 512 tokens"));
}

#[test]
fn one_flipped_bit_is_named_and_fails_the_replay() {
    let outcome = replay(TRACE, "--json --corrupt-every 2");
    assert_eq!(
        (outcome.status, &outcome.json()["mismatches"]),
        (1, &json!([{"request": 4, "id": 2}]))
    );
    assert!(outcome.stderr.contains("id 2 in request 4"), "{}", outcome.stderr);
}

#[test]
fn a_generated_workload_says_so() {
    let outcome =
        kvlift("replay --generated --requests 5 --model smollm2-135m --tokens-per-id 1", None);
    assert!(
        outcome.status == 0 && outcome.stdout.contains("not a real trace"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn the_conversation_trace_replays() {
    let Some(path) = std::env::var_os("KVLIFT_TRACE") else {
        return eprintln!(
            "skipped: KVLIFT_TRACE does not name Mooncake's conversation_trace.jsonl"
        );
    };
    let words =
        "replay --json --requests 1000 --model smollm2-135m --tokens-per-id 1 --primary-size 8MiB";
    let outcome = kvlift(words, Some(path.as_ref()));
    let report = outcome.json();
    assert_eq!((outcome.status, &report["references"]), (0, &json!(27_305)));
    assert_eq!(report["misses"]["blocks"], 21_514, "each id is computed once");
    assert!(report["verified_blocks"].as_u64().unwrap() > 4000);
}

#[test]
fn bad_input_is_named() {
    for (outcome, cause) in [
        (
            replay("{\"hash_ids\": [1]}\n{\"hash_ids\": 7}\n", ""),
            "line 2: invalid type: integer `7`",
        ),
        (replay("", ""), "no request"),
        (kvlift("replay no-such-trace", None), "no-such-trace: No such file"),
        (kvlift("replay --generated --model gpt", None), "llama-3.1-8b"),
        (kvlift("replay --generated --tokens-per-id 513", None), "512"),
        (
            kvlift("replay --generated --primary-size 1KiB", None),
            "--primary-size is 1024 bytes, but must be at least",
        ),
        (
            kvlift("replay --generated --tokens-per-id 512 --secondary-size 9TiB", None),
            "are available",
        ),
        (kvlift("replay --generated --device 0", None), "--device 0: CUDA is unavailable"),
        (kvlift("bench --routes pinned-to-device", None), "needs a GPU"),
        (kvlift("bench --size 1MiB --regions 1MiB", None), "the limit is 524288"),
        (kvlift("bench --size 9TiB", None), "are available"),
    ] {
        assert!(outcome.status == 2 && outcome.stdout.is_empty(), "{cause}");
        assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}

#[test]
fn info_says_why_there_is_no_gpu() {
    let report = kvlift("info --json", None).json();
    assert_eq!(report["version"], env!("CARGO_PKG_VERSION"));
    assert!(report["gpu_unavailable"].as_str().unwrap().starts_with("CUDA is unavailable: "));
    assert!(kvlift("info", None).stdout.contains("CUDA is unavailable: "));
}

#[test]
fn bench_checks_odd_and_even_regions() {
    let outcome = kvlift("bench --json --size 1MiB --regions 1001,4KiB --repeats 1", None);
    let results = &outcome.json()["results"];
    assert_eq!([&results[0]["bytes"], &results[1]["bytes"]], [1001 * 64 * 16, 1 << 20]);
    assert_eq!((outcome.status, &results[1]["route"]), (0, &json!("system-to-system")));
}
