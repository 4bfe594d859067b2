//! An `env_file`.

#![no_main]

use libfuzzer_sys::fuzz_target;

#[path = "../../../agent/process/src/dotenv.rs"]
mod dotenv;

use dotenv::{Environment, Fault};

fuzz_target!(|bytes: &[u8]| {
    let none = Environment::new();
    let vars = match dotenv::parse(bytes, &none, &none) {
        Ok(vars) => vars,
        Err(refusal) => {
            let breaks = bytes.iter().filter(|byte| b"\r\n".contains(byte)).count();
            assert!((1..=breaks + 1).contains(&refusal.line));
            return;
        }
    };
    let mut written = String::new();
    for (name, value) in &vars {
        let (name, value) = (name.to_str().unwrap(), value.to_str().unwrap());
        assert!(!name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'));
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\r', r"\r");
        let quote = if name.contains('\'') { "" } else { "'" };
        written += &format!("export {quote}{name}{quote}=\"{}\"\n", value.replace("${", "${:-$}{"));
    }
    match dotenv::parse(written.as_bytes(), &none, &none) {
        Ok(again) => assert_eq!(again, vars),
        Err(refusal) => assert_eq!(refusal.fault, Fault::TooLarge),
    }
});
