//! The output of `nginx -T`.

#![no_main]

#[path = "../../../routers/src/nginx/dump.rs"]
mod dump;

use dump::Config;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let config = Config::parse(text, "daemon off;", |path| path.ends_with("usher.conf"));
    assert_eq!(
        serde_json::from_value::<Option<Config>>(serde_json::json!(config)).unwrap(),
        config
    );
    assert_eq!(Config::parse(text, "", |_| false), None);
});
