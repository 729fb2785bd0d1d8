//! Link options for `libkvlift.so`, set here so that every way of building it gets them.
//!
//! Cargo passes these on to cdylibs that depend on this crate. None can: it has no Rust API.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let major = env!("CARGO_PKG_VERSION_MAJOR");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libkvlift.so.{major}");
    // Our threads may outlive a call, so `dlclose` must not unmap their code.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
