//! `kvlift replay`.

use crate::{Outcome, assert_untouched, command, folder, kvlift, run};
use serde_json::json;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

/// Replays through tiers of 2 and 4 blocks, of 23,040 bytes each.
pub fn replay(trace: &str, flags: &str) -> Outcome {
    replay_in(Path::new("."), trace, flags)
}

pub fn replay_in(folder: &Path, trace: &str, flags: &str) -> Outcome {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(trace.as_bytes()).unwrap();
    let scale =
        "--model smollm2-135m --tokens-per-id 1 --primary-size 46080 --secondary-size 92160";
    run(command(format!("replay {scale} {flags}").trim()).arg(file.path()).current_dir(folder))
}

/// 1 and 2 are computed and 2 is hit; 3 and 4 push them down; then both are loaded back.
pub const TRACE: &str = r#"{"hash_ids": [1, 2]}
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
        json!([{"strategy": "memcpy", "method": "cpu", "direct_io": false, "blocks": 2}])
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
        (1, &json!([{"request": 4, "id": 2, "found_by": "checksum"}]))
    );
    assert!(outcome.stderr.contains("id 2 in request 4"), "{}", outcome.stderr);
}

/// 1 to 4 are pushed down to disk, and 5 to 8 to the secondary tier; then 1 to 4 are loaded back.
const DISK_TRACE: &str = r#"{"hash_ids": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
{"hash_ids": [1, 2, 3, 4]}
"#;

#[test]
fn a_disk_tier_takes_what_the_secondary_evicts() {
    let folder = folder();
    let outcome = replay_in(folder.path(), DISK_TRACE, "--json --disk .");
    let report = outcome.json();
    let blocks = ["primary_hits", "secondary_hits", "disk_hits", "misses", "spills", "disk_loads"]
        .map(|key| &report[key]["blocks"]);
    assert_eq!(blocks, [0, 0, 4, 10, 8, 4]);
    assert_eq!(report["spills"]["routes"][0]["strategy"], "file_write");
    assert_eq!(report["disk_loads"]["routes"][0]["strategy"], "file_read");
    assert_eq!((outcome.status, &report["verified_blocks"]), (0, &json!(4)));
    let text = replay_in(folder.path(), DISK_TRACE, "--disk .").stdout;
    assert!(text.contains("28.6% disk") && text.contains("from disk  4 blocks, 90 KiB"), "{text}");

    let report = replay_in(folder.path(), DISK_TRACE, "--json --disk . --disk-size 48KiB").json();
    assert_eq!([&report["scale"]["disk_blocks"], &report["disk_hits"]["blocks"]], [2, 0]);
    assert_untouched(&folder);
}

#[test]
fn a_bit_flipped_above_or_on_the_disk_is_counted_once() {
    // 2 and 4 are damaged in the secondary tier, and 3 on disk; 6 and 8 fall to make room.
    let folder = folder();
    let outcome = replay_in(folder.path(), DISK_TRACE, "--json --disk . --corrupt-every 2");
    let report = outcome.json();
    let expected =
        [(1, 2, "spill"), (1, 4, "spill"), (2, 6, "spill"), (2, 8, "spill"), (2, 3, "disk_load")]
            .map(|(request, id, check)| json!({"request": request, "id": id, "found_by": check}));
    assert_eq!((outcome.status, &report["mismatches"]), (1, &json!(expected)));
    assert_eq!([&report["disk_hits"]["blocks"], &report["misses"]["blocks"]], [2, 12]);

    // 3 was computed again, so it goes down and comes back sound.
    let trace = format!("{DISK_TRACE}{{\"hash_ids\": [11, 12]}}\n{{\"hash_ids\": [3]}}");
    let report = replay_in(folder.path(), &trace, "--json --disk . --corrupt-every 2").json();
    let mismatches = report["mismatches"].as_array().unwrap();
    assert_eq!(report["secondary_hits"]["blocks"], 1);
    assert_eq!(mismatches.iter().filter(|mismatch| mismatch["id"] == 3).count(), 1);
    assert_untouched(&folder);
}

#[test]
fn blocks_that_are_not_whole_sectors_survive_the_disk() {
    let words = "replay --json --generated --requests 60 --model deepseek-v3 --tokens-per-id 1 \
                 --primary-size 1MiB --secondary-size 2MiB --disk-size 64MiB --disk";
    let outcome = kvlift(words, Some(folder().path()));
    assert!(outcome.json()["disk_hits"]["blocks"].as_u64().unwrap() > 0);
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
}

#[test]
fn a_killed_replay_leaves_no_file() {
    let folder = folder();
    let words = "replay --generated --requests 100000 --model smollm2-135m --tokens-per-id 1 \
                 --primary-size 1MiB --secondary-size 1MiB --disk-size 8MiB --disk";
    let mut child = command(words).arg(folder.path()).stdout(Stdio::null()).spawn().unwrap();
    let descriptors = format!("/proc/{}/fd", child.id());
    let real = folder.path().canonicalize().unwrap();
    let is_the_tier = |link: &Path| {
        fs::read_link(link).is_ok_and(|target| target.starts_with(&real))
            && link.metadata().is_ok_and(|file| file.len() > 0)
    };
    while !fs::read_dir(&descriptors).unwrap().flatten().any(|entry| is_the_tier(&entry.path())) {
        assert_eq!(child.try_wait().unwrap(), None, "it ended with no file open");
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert_untouched(&folder);
}

#[test]
fn a_config_json_gives_one_ranks_geometry() {
    let folder = folder();
    let config = r#"{"num_hidden_layers": 3, "num_attention_heads": 16, "num_key_value_heads": 4, "hidden_size": 512}"#;
    fs::write(folder.path().join("config.json"), config).unwrap();
    let report = kvlift(
        "replay --json --generated --requests 9 --tokens-per-id 2 --tp 2 --model",
        Some(folder.path()),
    )
    .json();
    assert_eq!(report["scale"]["block_bytes"], 2 * 3 * 2 * 2 * 32 * 2, "{report}");
}

#[test]
fn flags_give_a_geometry_directly() {
    let block_bytes = |flags: &str| {
        let words = format!("replay --json --generated --requests 9 --tokens-per-id 1 {flags}");
        kvlift(&words, None).json()["scale"]["block_bytes"].clone()
    };
    assert_eq!(block_bytes("--layers 3 --kv-heads 4 --head-size 20 --tp 2"), 3 * 2 * 2 * 20 * 2);
    assert_eq!(block_bytes("--layers 3 --kv-heads 1 --head-size 72 --roles 1 --tp 2"), 3 * 72 * 2);
}

#[test]
fn layers_of_several_shapes_pass_through_every_tier() {
    let folder = folder();
    let config = r#"{"model_type": "gemma4_text", "num_hidden_layers": 7, "head_dim": 10,
        "attention_k_eq_v": true, "num_global_key_value_heads": 1, "global_head_dim": 33}"#;
    fs::write(folder.path().join("config.json"), config).unwrap();
    let words = "replay --json --generated --requests 200 --tokens-per-id 3 --tp 2 --model . \
                 --primary-size 64KiB --secondary-size 128KiB --disk-size 8MiB --disk .";
    let outcome = run(command(words).current_dir(&folder));
    let report = outcome.json();
    let token = 5 * 2 * 2 * 10 * 2 + 2 * 2 * 33 * 2;
    assert_eq!(report["model"]["bytes_per_token"], token);
    assert_eq!(report["scale"]["block_bytes"], 3 * token);
    assert_eq!(
        report["model"]["other_layers"],
        json!([{"layers": 2, "roles": 2, "heads": 1, "head_size": 33}])
    );
    assert!(outcome.status == 0 && report["disk_hits"]["blocks"].as_u64() > Some(0), "{report}");
}

/// Replays one request of so many ids, which all fit the primary tier, in blocks of one token.
fn replay_ids(count: u64, geometry: &str) -> Outcome {
    let ids: Vec<u64> = (0..count).map(|id| id << 40).collect();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "{{\"hash_ids\": {ids:?}}}").unwrap();
    kvlift(&format!("replay --json --tokens-per-id 1 --kv-heads 1 {geometry}"), Some(file.path()))
}

#[test]
fn no_two_new_blocks_are_equal() {
    // The command compares the digests of the blocks that it makes for one request.
    for geometry in [
        "--layers 1 --head-size 1 --roles 1",
        "--layers 3 --head-size 1 --roles 1",
        "--layers 4 --head-size 8",
    ] {
        let outcome = replay_ids(65_536, geometry);
        assert_eq!((outcome.status, &outcome.json()["misses"]["blocks"]), (0, &json!(65_536)));
    }
    assert_eq!(replay_ids(70_000, "--layers 2 --head-size 1 --roles 1").status, 0);
    let outcome = replay_ids(65_537, "--layers 1 --head-size 1 --roles 1");
    assert!(outcome.status == 2 && outcome.stderr.contains("blocks of 2 bytes can tell apart"));
}

#[test]
fn the_report_says_what_an_id_stands_for() {
    let session = r#"{"block_size": 4, "requests": [{"in": 9, "hash_ids": [1, 2]},
        {"type": "subagent", "requests": [{"in": 4, "hash_ids": [3]}]}]}"#;
    let report = replay(session, "--json").json();
    assert_eq!(
        [&report["requests"], &report["references"], &report["scale"]["trace_tokens_per_id"]],
        [2, 3, 4]
    );

    let uneven = "{\"input_length\": 32, \"hash_ids\": [1, 2]}\n{\"input_length\": 999, \"hash_ids\": [1, 3]}";
    assert_eq!(replay(uneven, "--json").json()["scale"]["trace_tokens_per_id"], json!(null));
    assert!(replay(uneven, "").stdout.contains("unknown: request 2 has 2 ids for 999 tokens"));
    assert!(replay(uneven, "--trace-tokens-per-id 16").stdout.contains("each id's 16 tokens"));

    let words = "replay --json --generated --requests 1 --layers 1 --kv-heads 1 --head-size 8";
    let report = kvlift(&format!("{words} --trace-tokens-per-id 5"), None).json();
    assert_eq!(report["scale"]["tokens_per_id"], 4, "no more is stored than an id stands for");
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
#[ignore = "needs Mooncake's conversation_trace.jsonl: set KVLIFT_TRACE"]
fn the_conversation_trace_replays() {
    let path = std::env::var_os("KVLIFT_TRACE").expect("KVLIFT_TRACE names the trace");
    let words =
        "replay --json --requests 1000 --model smollm2-135m --tokens-per-id 1 --primary-size 8MiB";
    let outcome = kvlift(words, Some(path.as_ref()));
    let report = outcome.json();
    assert_eq!((outcome.status, &report["references"]), (0, &json!(27_305)));
    assert_eq!(report["scale"]["trace_tokens_per_id"], 512);
    assert_eq!(report["misses"]["blocks"], 21_514, "each id is computed once");
    assert!(report["verified_blocks"].as_u64().unwrap() > 4000);
}
