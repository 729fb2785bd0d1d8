//! `kvlift bench` on local routes.

use crate::{assert_untouched, command, folder, kvlift, run};
use serde_json::json;
use std::process::Command;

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
    for peak in [small, large] {
        let four_slots = 64 << 20;
        assert!((1..=four_slots).contains(&peak["host_staging_bytes"].as_u64().unwrap()));
    }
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
fn bench_checks_odd_and_even_regions() {
    let outcome = kvlift("bench --json --size 1MiB --regions 1001,4KiB --repeats 1", None);
    let results = &outcome.json()["results"];
    assert_eq!([&results[0]["bytes"], &results[1]["bytes"]], [1001 * 64 * 16, 1 << 20]);
    assert_eq!((outcome.status, &results[1]["route"]), (0, &json!("system-to-system")));
}
