//! The `kvlift` command, run as a user would, in host memory.

use serde_json::{Value, json};
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use tempfile::TempDir;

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

fn command(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kvlift"));
    command.env("CUDA_VISIBLE_DEVICES", "").args(words.split(' '));
    command
}

fn kvlift(words: &str, last: Option<&Path>) -> Outcome {
    run(command(words).args(last))
}

fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code().unwrap(), stdout, stderr }
}

/// Replays through tiers of 2 and 4 blocks, of 23,040 bytes each.
fn replay(trace: &str, flags: &str) -> Outcome {
    replay_in(Path::new("."), trace, flags)
}

fn replay_in(folder: &Path, trace: &str, flags: &str) -> Outcome {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(trace.as_bytes()).unwrap();
    let scale =
        "--model smollm2-135m --tokens-per-id 1 --primary-size 46080 --secondary-size 92160";
    run(command(format!("replay {scale} {flags}").trim()).arg(file.path()).current_dir(folder))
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

/// A folder with one file of the user's. It is beside the build, as /tmp may be in memory.
fn folder() -> TempDir {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("kvlift"), "mine").unwrap();
    folder
}

fn assert_untouched(folder: &TempDir) {
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    assert_eq!(fs::read(folder.path().join("kvlift")).unwrap(), b"mine");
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
    let (descriptors, real) =
        (format!("/proc/{}/fd", child.id()), folder.path().canonicalize().unwrap());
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
fn a_bad_disk_is_named() {
    let folder = folder();
    let here = |words| run(command(words).current_dir(&folder));
    let mut cases = vec![
        (
            here("replay --generated --disk absent"),
            "--disk is absent, but no file can be made there: No such file",
        ),
        (here("bench --disk absent"), "--disk is absent, but"),
        (here("info --disk absent"), "--disk is absent, but"),
        (
            here("replay --generated --disk kvlift"),
            "--disk is kvlift, but no file can be made there: Not a directory",
        ),
        (here("replay --generated --disk-size 1GiB"), "--disk <DIR>"),
        (
            replay_in(folder.path(), TRACE, "--disk . --disk-size 49151"),
            "--disk-size is 49151 bytes, but must be at least 49152",
        ),
        (
            replay_in(folder.path(), TRACE, "--disk . --disk-size 8EB"),
            "--disk-size is 8000000000000000000 bytes, but . has ",
        ),
        (
            here("bench --disk . --size 1EB"),
            "--size is 1000000000000000000, so system-to-file would take 2000000000000000000 bytes, but . has ",
        ),
        (here("bench --routes file-to-system"), "--routes has file-to-system, which needs --disk"),
        (here("bench --disk . --routes pinned-to-file"), "needs a GPU"),
    ];
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o500)).unwrap();
    // Root may write anywhere.
    if tempfile::tempfile_in(&folder).is_err() {
        cases.push((
            here("replay --generated --disk ."),
            "no file can be made there: Permission denied",
        ));
    }
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
    for (outcome, cause) in cases {
        assert!(outcome.status == 2 && outcome.stdout.is_empty(), "{cause}");
        assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
    assert_untouched(&folder);
}

#[test]
fn info_says_how_files_are_reached() {
    let folder = folder();
    let disk = &kvlift("info --json --disk", Some(folder.path())).json()["disk"];
    let usable = disk["io_uring_unavailable"].is_null() && disk["direct_io"] == true;
    assert_eq!(disk["method"], if usable { "io_uring" } else { "io_threads" });
    assert!(kvlift("info", None).stdout.contains("storage     system, file"));
    let outcome = run(command("info").env("TMPDIR", folder.path().join("absent")));
    assert!(outcome.status == 0 && outcome.stdout.contains("io_uring    unknown: could not try"));
    assert_untouched(&folder);
}

#[test]
fn bench_checks_the_file_routes_and_their_staging() {
    let folder = folder();
    let words = "bench --json --size 1MiB --regions 1001,4KiB --repeats 1 --disk";
    let outcome = kvlift(words, Some(folder.path()));
    let files = &outcome.json()["files"];
    let rows = files["results"].as_array().unwrap();
    let routes: Vec<_> = rows.iter().step_by(2).map(|row| &row["route"]).collect();
    assert_eq!(routes, ["system-to-file", "file-to-system", "file-to-file"]);
    assert_eq!([&rows[0]["block_bytes"], &rows[1]["block_bytes"]], [1001 * 64, 64 << 10]);
    assert!(rows.iter().all(|row| row["loop_gb_per_s"].is_f64()));
    let has_fio = Command::new("fio").arg("--version").output().is_ok();
    if has_fio && rows[1]["method"] == "io_uring" {
        assert!(rows[..4].iter().all(|row| row["fio_gb_per_s"].is_f64()), "{files}");
        assert_eq!([&rows[1]["fio_io_bytes"], &rows[1]["fio_depth"]], [64 << 10, 64]);
    }

    let [small, large] = ["small", "large"].map(|size| &files["staging"][0][size]);
    assert_eq!(large["request_bytes"], 10 * small["request_bytes"].as_u64().unwrap());
    assert_eq!(large["host_staging_bytes"], small["host_staging_bytes"]);
    assert_ne!(large["host_staging_bytes"], 0);
    assert_untouched(&folder);
}

#[test]
fn bench_says_why_it_has_no_figure_for_fio() {
    let folder = folder();
    let words = "bench --routes file-to-system --size 1MiB --regions 4KiB --repeats 1 --disk";
    let outcome = run(command(words).arg(folder.path()).env("PATH", folder.path()));
    assert!(
        outcome.status == 0 && outcome.stdout.contains("fio is not on PATH"),
        "{}",
        outcome.stderr
    );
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
