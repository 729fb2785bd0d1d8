//! `kvlift bench` on peer routes, and what the command says of NIXL.

use crate::{command, kvlift, run};
use serde_json::Value;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

const SMALL: &str = "bench --size 1MiB --regions 1001,4KiB --repeats 1 --entries 10000";
const ROUTES: &str = "--routes system-to-remote-system,remote-system-to-system";
const HOW_TO_GET_IT: &str = if cfg!(feature = "nixl") { "pip install" } else { "rebuild with" };

/// The peers' part of a small run.
fn peers(flags: &str) -> Value {
    let outcome = kvlift(&format!("{SMALL} {ROUTES} --json {flags}"), None);
    let mut report = outcome.json();
    assert_eq!((outcome.status, &report["peers_unavailable"]), (0, &Value::Null));
    report["peers"].take()
}

fn column<'a>(peers: &'a Value, key: &str) -> Vec<&'a Value> {
    peers["results"].as_array().unwrap().iter().map(|row| &row[key]).collect()
}

#[test]
#[ignore = "needs NIXL: set KVLIFT_NIXL_LIBRARY"]
fn bench_pushes_and_pulls_beside_raw_nixl() {
    for (transport, strategies) in
        [("automatic", ["memcpy"; 2]), ("tcp", ["nixl_write", "nixl_read"])]
    {
        let peers = peers(&format!("--transport {transport}"));
        let [push, pull] = ["system-to-remote-system", "remote-system-to-system"];
        assert_eq!(peers["transport"], transport);
        assert_eq!(column(&peers, "route"), [push, push, pull, pull]);
        assert_eq!(column(&peers, "strategy")[1..3], strategies);
        assert_eq!(column(&peers, "descriptor_bytes")[..2], [1001, 4096]);
        assert_eq!(column(&peers, "bytes")[..2], [1001 * 64 * 16, 1 << 20]);
        assert!(column(&peers, "raw_gb_per_s").iter().all(|rate| rate.is_f64()), "{peers}");
    }
}

#[test]
fn local_peers_are_mapped_and_need_no_nixl() {
    let peers = peers("--transport local");
    assert_eq!(column(&peers, "mapped"), [true; 4]);
    assert!(peers["idle"]["notification_us"].is_f64() && peers["idle"]["cpu_share"].is_f64());
    assert!(column(&peers, "one_process_gb_per_s").iter().all(|rate| rate.is_f64()), "{peers}");
}

#[test]
#[ignore = "needs NIXL: set KVLIFT_NIXL_LIBRARY"]
fn whole_blocks_get_one_descriptor_each() {
    let peers = peers("--whole-blocks");
    assert_eq!(column(&peers, "descriptor_bytes")[..2], [1001 * 64, 64 << 10]);
    let text = kvlift(&format!("{SMALL} {ROUTES} --whole-blocks"), None).stdout;
    assert!(text.contains("one descriptor a block") && text.contains("system-to-remote"), "{text}");
}

struct LongBench {
    bench: Child,
    /// The process id of its peer.
    peer: String,
}

/// Starts a benchmark that runs for many minutes, and waits until its peer has threads.
fn start_long_bench() -> LongBench {
    let regions = ["4KiB"; 10_000].join(",");
    let words = format!("bench --routes system-to-remote-system --size 1MiB --regions {regions}");
    let mut bench = command(&words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let parent = format!("PPid:\t{}\n", bench.id());
    loop {
        assert_eq!(bench.try_wait().unwrap(), None, "it ended with no peer");
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let status = fs::read_to_string(process.path().join("status")).unwrap_or_default();
            if status.contains(&parent) && !status.contains("Threads:\t1\n") {
                return LongBench { bench, peer: process.file_name().into_string().unwrap() };
            }
        }
        sleep(Duration::from_millis(10));
    }
}

fn signal(name: &str, id: &str) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).status().unwrap().success()
    );
}

#[test]
#[ignore = "needs NIXL: set KVLIFT_NIXL_LIBRARY"]
fn even_a_stopped_peer_dies_with_the_command() {
    let LongBench { mut bench, peer } = start_long_bench();
    signal("STOP", &peer);
    bench.kill().unwrap();
    bench.wait().unwrap();
    let lives = || {
        fs::read_to_string(format!("/proc/{peer}/status"))
            .is_ok_and(|status| !status.contains("State:\tZ"))
    };
    for _ in (0..3000).take_while(|_| lives()) {
        sleep(Duration::from_millis(10));
    }
    if lives() {
        signal("KILL", &peer);
        panic!("the peer outlived the command");
    }
}

#[test]
fn without_nixl_the_command_says_why_and_how_to_get_it() {
    let without = |words: &str| run(command(words).env("KVLIFT_NIXL_LIBRARY", "/absent/nixl.so"));
    let named = without(&format!("{SMALL} --routes remote-system-to-system"));
    assert!(named.status == 2 && named.stdout.is_empty());
    assert!(named.stderr.contains("which needs a peer: NIXL is unavailable"), "{}", named.stderr);
    assert!(named.stderr.contains(HOW_TO_GET_IT));

    let all = without(SMALL);
    assert!(all.status == 0 && all.stdout.contains("system-to-system"), "{}", all.stderr);
    assert!(all.stdout.contains("peer routes are left out") && all.stdout.contains(HOW_TO_GET_IT));
    assert!(!without(&format!("{SMALL} --routes system-to-system")).stdout.contains("NIXL"));

    let info = without("info").stdout;
    assert!(
        info.contains("peers       on this machine only") && info.contains(HOW_TO_GET_IT),
        "{info}"
    );
}

#[test]
#[ignore = "needs NIXL: set KVLIFT_NIXL_LIBRARY"]
fn info_says_that_nixl_loads() {
    assert_eq!(kvlift("info --json", None).json().get("nixl_unavailable"), Some(&Value::Null));
    assert!(kvlift("info", None).stdout.contains("peers       available"));
}
