//! The template of a step's file.

#![no_main]

use usher_model::spec::Inputs;
use usher_template::{Fault, RENDERED_LIMIT, names, render};

const SECRET: &str = "k9Zq2Lw7Xv";

libfuzzer_sys::fuzz_target!(|source: &str| {
    let check = |fault: Fault| {
        assert!((1..=source.lines().count() + 1).contains(&fault.line), "{fault:?}");
        assert!(!fault.summary.contains(SECRET) || source.contains(SECRET), "{fault:?}");
    };
    if let Err(fault) = names(source) {
        return check(fault);
    }
    let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    let inputs = Inputs { vars: [pair("key", SECRET)].into(), addrs: [pair("db", "DB")].into() };
    let env = [pair("KEY", SECRET), pair("PORT", "80"), pair("DB", "10.0.0.1:5432,[::1]:5432")];
    match render(source, &inputs, env.into()) {
        Ok(file) => assert!(file.len() <= RENDERED_LIMIT),
        Err(fault) => check(fault),
    }
});
