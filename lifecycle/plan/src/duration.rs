//! Durations as people write them.

use std::time::Duration;

use crate::report::quote;

const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// Parses `30s`, `1m30s`, `1.5h` and the like, for a flag. The error says what to write.
pub fn duration(text: &str) -> Result<Duration, String> {
    parse(text).map_err(|(problem, help)| format!("{problem}; {help}"))
}

/// The error is what is wrong, and what to write.
pub(crate) fn parse(text: &str) -> Result<Duration, (String, String)> {
    let text = text.trim();
    let refuse = |problem: &str, help: String| Err((format!("{} {problem}", quote(text)), help));
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if text != "0" && digits(text) && text.parse::<f64>().is_ok() {
        let [s, m, ms] = ["s", "m", "ms"].map(|unit| quote(&format!("{text}{unit}")));
        return refuse("has no unit", format!("write {s} for seconds, {m} for minutes or {ms}"));
    }
    // The parser would take `5M` for five months.
    let lower = text.to_lowercase();
    if text.contains('M') && humantime::parse_duration(&lower).is_ok() {
        return refuse("is ambiguous", format!("units are lower case: write {}", quote(&lower)));
    }
    match humantime::parse_duration(&lower) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => refuse("is too long", "write at most `365d`".to_owned()),
        Err(_) => refuse(
            "is not a duration",
            "give every number a unit (ms, s, m, h or d), as in `30s` or `1m30s`".to_owned(),
        ),
    }
}
