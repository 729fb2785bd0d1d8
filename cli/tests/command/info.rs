//! `kvlift info`.

use crate::{assert_untouched, command, folder, kvlift, run};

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
fn info_says_why_there_is_no_gpu() {
    let report = kvlift("info --json", None).json();
    assert_eq!(report["version"], env!("CARGO_PKG_VERSION"));
    assert!(report["gpu_unavailable"].as_str().unwrap().starts_with("CUDA is unavailable: "));
    assert!(kvlift("info", None).stdout.contains("CUDA is unavailable: "));
}
