//! The committed header is what cbindgen makes of the source, and documents what it declares.

use std::fs;
use std::path::Path;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn generated() -> String {
    let config = cbindgen::Config::from_file(root().join("cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(root().join("src/ffi/mod.rs"));
    let mut text = Vec::new();
    builder.generate().unwrap().write(&mut text);
    String::from_utf8(text).unwrap()
}

#[test]
fn the_committed_header_is_current() {
    let path = root().join("include/kvlift.h");
    if std::env::var_os("KVLIFT_REGENERATE").is_some() {
        fs::write(&path, generated()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generated(), "run scripts/generate");
}

#[test]
fn every_function_documents_ownership_threads_and_errors() {
    let header = generated();
    let (_, functions) = header.split_once("extern \"C\" {").unwrap();
    let comments: Vec<&str> = functions.split("/**").skip(1).collect();
    assert_eq!(comments.len(), functions.lines().filter(|line| line.ends_with(");")).count());
    for comment in comments {
        assert!(
            ["Ownership:", "Threads:", "Errors:"].iter().all(|part| comment.contains(part)),
            "{comment}"
        );
    }
}

#[test]
fn every_sized_struct_has_an_initialiser() {
    let header = generated();
    let sized = header
        .split("typedef struct ")
        .filter(|text| text.contains("{\n    uint32_t struct_size;"));
    let names = sized.map(|text| text.split(' ').next().unwrap());
    // Only kvlift makes a notification.
    let names: Vec<&str> = names.filter(|name| *name != "kvlift_notification").collect();
    assert_eq!(names.len(), header.matches("_INIT {sizeof(").count());
    for name in names {
        assert!(
            header.contains(&format!("#define {}_INIT {{sizeof({name}),", name.to_uppercase())),
            "{name}"
        );
    }
}
