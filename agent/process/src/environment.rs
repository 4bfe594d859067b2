//! A command's variables: `env_file` and `${VAR}`. No error here quotes a value.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

pub(crate) type Environment = BTreeMap<OsString, OsString>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadReference {
    #[error("${{{0}}} is not set in its environment; set it, or write $$ for a dollar sign")]
    Unknown(String),
    #[error("a ${{ has no closing }}; write $$ for a dollar sign")]
    Unclosed,
}

/// Fills in `${VAR}` and `$$`. Any other dollar sign stays, and what is filled in is not read again.
pub(crate) fn expand(word: &str, env: &Environment) -> Result<OsString, BadReference> {
    let mut expanded = OsString::new();
    let mut rest = word;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push(before);
        if let Some(reference) = after.strip_prefix('{') {
            let (name, tail) = reference.split_once('}').ok_or(BadReference::Unclosed)?;
            let value = env.get(OsStr::new(name));
            expanded.push(value.ok_or_else(|| BadReference::Unknown(name.to_owned()))?);
            rest = tail;
        } else {
            expanded.push("$");
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded.push(rest);
    Ok(expanded)
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadLine {
    #[error("line {0} is not NAME=VALUE")]
    NoAssignment(usize),
    #[error("line {0} opens a quote and does not end by closing it")]
    OpenQuote(usize),
}

/// `NAME=VALUE` lines, with an optional `export` and one optional pair of quotes. Values are literal.
pub(crate) fn parse_env_file(text: &str) -> Result<Vec<(&str, &str)>, BadLine> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| {
            let line = line.strip_prefix("export ").unwrap_or(line);
            let (name, value) = line
                .split_once('=')
                .map(|(name, value)| (name.trim(), value.trim()))
                .filter(|(name, _)| !name.is_empty() && !name.contains(char::is_whitespace))
                .ok_or(BadLine::NoAssignment(number))?;
            Ok((name, unquote(value).ok_or(BadLine::OpenQuote(number))?))
        })
        .collect()
}

fn unquote(value: &str) -> Option<&str> {
    match value.chars().next() {
        Some(quote @ ('"' | '\'')) => value[1..].strip_suffix(quote),
        _ => Some(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(word: &str) -> Result<OsString, BadReference> {
        expand(word, &[("A".into(), "x ${A} $$".into())].into())
    }

    #[test]
    fn a_reference_is_filled_in_once_and_other_dollars_stay() {
        assert_eq!(expanded("<${A}>").unwrap(), "<x ${A} $$>");
        assert_eq!(expanded("$${A} $$$$ $A é$").unwrap(), "${A} $$ $A é$");
    }

    #[test]
    fn an_unknown_or_unclosed_reference_is_an_error() {
        assert_eq!(expanded("${B}"), Err(BadReference::Unknown("B".into())));
        assert_eq!(expanded("${A"), Err(BadReference::Unclosed));
    }

    #[test]
    fn values_in_an_env_file_are_literal() {
        let text = "# note\r\n\r\nA=1=2 # $HOME\r\nexport B = ' x '\nC=\"it's\\n\"\nD=\n";
        let expected = [("A", "1=2 # $HOME"), ("B", " x "), ("C", "it's\\n"), ("D", "")];
        assert_eq!(parse_env_file(text).unwrap(), expected);
    }

    #[test]
    fn a_bad_line_in_an_env_file_is_named_by_its_number() {
        assert_eq!(parse_env_file("A=1\nsecret"), Err(BadLine::NoAssignment(2)));
        assert_eq!(parse_env_file("=secret"), Err(BadLine::NoAssignment(1)));
        assert_eq!(parse_env_file("\nA=\""), Err(BadLine::OpenQuote(2)));
    }
}
