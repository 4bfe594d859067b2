//! The types that kubectl gives to unquoted scalars: those of YAML 1.1, with Go's numbers.

use serde_json::Value;

/// `None` for infinities and "not a number", which JSON lacks.
pub(super) fn resolve(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" => return None,
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => text.into(),
        _ if matches!(unsigned(text), ".inf" | ".Inf" | ".INF") => return None,
        _ if text.starts_with("._") => text.into(),
        _ => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits).map(number)).unwrap_or_else(|| text.into())
        }
    })
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// `0644` is octal. `0800` cannot be, and is left to be read as a decimal fraction.
fn integer(text: &str) -> Option<Value> {
    let (radix, digits) = match unsigned(text).split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        Some((head, _)) if head.starts_with('0') => (8, unsigned(text)),
        _ => (10, unsigned(text)),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    match text.starts_with('-') {
        true => 0_i64.checked_sub_unsigned(size).map(Value::from),
        false => Some(i64::try_from(size).map_or_else(|_| number(size as f64), Value::from)),
    }
}

fn float(text: &str) -> Option<f64> {
    let plain = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    text.parse().ok().filter(|number: &f64| plain && number.is_finite())
}

/// Go writes a whole number without a fraction, so the API server takes it for an integer.
pub(super) fn number(number: f64) -> Value {
    match number.fract() == 0.0 && number.abs() < i64::MAX as f64 {
        true => Value::from(number as i64),
        false => Value::from(number),
    }
}

/// JSON has only text as keys: `on` becomes `true`, and `0x10` becomes `16`.
pub(super) fn key(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}
