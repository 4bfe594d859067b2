//! Has the linker fold identical code and constants, if it can.
//!
//! The loader rewrites every constant that holds a pointer, so each process has its own copy of them,
//! and that is most of a shim's memory. Two fifths are duplicates: vtables, and places of panics.
//!
//! Immutable statics with the same contents come to share an address. This is on in every profile, so
//! that the end-to-end tests would find code that minds.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const FOLD: &str = "-Wl,--icf=all,--ignore-data-address-equality";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if links_with(FOLD) == Some(true) {
        println!("cargo::rustc-link-arg-bins={FOLD}");
    }
}

/// Tries it on an empty program. lld takes the argument, and GNU ld does not.
fn links_with(argument: &str) -> Option<bool> {
    let dir = PathBuf::from(env::var_os("OUT_DIR")?);
    let source = dir.join("empty.rs");
    fs::write(&source, "fn main() {}").ok()?;
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.arg(source).arg("--out-dir").arg(dir).arg("--target").arg(env::var_os("TARGET")?);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(flags.split_terminator('\x1f')).arg(format!("-Clink-arg={argument}"));
    Some(rustc.output().ok()?.status.success())
}
