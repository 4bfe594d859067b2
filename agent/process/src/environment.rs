//! `${VAR}` in a list command. No error here quotes a value.

use std::ffi::{OsStr, OsString};

pub(crate) use crate::dotenv::Environment;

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
}
