//! Links the binary at a fixed address.
//!
//! At a random one, the loader rewrites every constant that holds a pointer. Each process then has its
//! own copy of them, which is most of a shim's memory. Libraries, the heap and stacks stay random.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A static binary is linked with other start-up code, which this flag would not replace.
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if !features.contains("crt-static") && env::var("CARGO_CFG_TARGET_ENV").as_deref() == Ok("gnu")
    {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
