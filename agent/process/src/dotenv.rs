//! The syntax of an `env_file`. A file either means what it does to python-dotenv, or is refused:
//! where that library would skip a line or fill in nothing, this stops.
//!
//! Errors are stored and shown to viewers, so none quotes a value.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

/// The most text that all of a file's values may come to. References can double it on each line.
const FILLED_LIMIT: usize = 4 * 1024 * 1024;

pub type Environment = BTreeMap<OsString, OsString>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} {fault}")]
pub struct BadLine {
    pub line: usize,
    pub fault: Fault,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("is not valid {0}; save the file as UTF-8")]
    Encoding(&'static str),
    #[error(
        "holds a NUL, as UTF-32 does and UTF-16 with no byte order mark; save the file as UTF-8"
    )]
    Nul,
    #[error("is not NAME=VALUE")]
    NoAssignment,
    #[error("opens a quote that is never closed")]
    OpenQuote,
    #[error("opens a quote and goes on after it closes; put a \\ before a quote inside the value")]
    AfterQuote,
    #[error("names a variable again, with no value; remove the line")]
    Unset,
    /// It has the name only if that looks like a variable's, and not like a piece of a password.
    #[error(
        "uses {}, which is not set; set it on an earlier line or under `env`, give a default as in \
         ${{NAME:-default}}, or write ${{:-$}}{{ for the text ${{",
        .0.as_ref().map_or("a ${...}".to_owned(), |name| format!("${{{name}}}"))
    )]
    Unknown(Option<String>),
    #[error("takes the file's values past {} MiB once they are filled in", FILLED_LIMIT >> 20)]
    TooLarge,
}

/// The variables that a file sets. A `${NAME}` is looked up in `above`, which will override the file,
/// then in the file's earlier lines, then in `below`, which the file overrides.
pub fn parse(
    bytes: &[u8],
    below: &Environment,
    above: &Environment,
) -> Result<Environment, BadLine> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let refuse = |at: usize, fault| BadLine { line: 1 + text[..at].matches('\n').count(), fault };
    if let Some(at) = text.find('\0') {
        return Err(refuse(at, Fault::Nul));
    }
    if malformed {
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        return Err(refuse(at, Fault::Encoding(encoding.name())));
    }

    let mut values = Values { below, above, own: BTreeMap::new(), room: FILLED_LIMIT };
    let mut rest = text.trim_start_matches(is_space);
    while !rest.is_empty() {
        let at = text.len() - rest.len();
        if !rest.starts_with(['#', ';']) {
            let set = assignment(&mut rest).and_then(|(name, value)| values.set(name, value));
            set.map_err(|fault| refuse(at, fault))?;
        }
        take_until(&mut rest, |c| c == '\n');
        rest = rest.trim_start_matches(is_space);
    }
    Ok(values.own.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
}

/// As Python has it.
fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// Tells a variable's name from a stray piece of a secret.
fn is_usual_name(word: &str) -> bool {
    word.len() <= 64 && word.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'))
}

fn take_until<'a>(rest: &mut &'a str, end: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(end).unwrap_or(rest.len()));
    taken
}

/// Skips spaces within a line, and says whether there were any.
fn skip_blanks(rest: &mut &str) -> bool {
    !take_until(rest, |c| c == '\n' || !is_space(c)).is_empty()
}

/// Whether only a comment is left of the line.
fn line_ends(rest: &mut &str) -> bool {
    skip_blanks(rest);
    rest.is_empty() || rest.starts_with(['\n', '#'])
}

/// Reads up to the comment or the end of the line. A name with no `=` has no value.
fn assignment<'a>(rest: &mut &'a str) -> Result<(&'a str, Option<String>), Fault> {
    if let Some(mut after) = rest.strip_prefix("export")
        && skip_blanks(&mut after)
    {
        *rest = after;
    }
    let name = match rest.strip_prefix('\'') {
        Some(quoted) => {
            let name;
            (name, *rest) = quoted.split_once('\'').ok_or(Fault::NoAssignment)?;
            name
        }
        None => take_until(rest, |c| c == '=' || c == '#' || is_space(c)),
    };
    if name.is_empty() || name.contains(['=', '\n']) {
        return Err(Fault::NoAssignment);
    }
    if line_ends(rest) && is_usual_name(name) {
        return Ok((name, None));
    }
    *rest = rest.strip_prefix('=').ok_or(Fault::NoAssignment)?;
    let spaced = skip_blanks(rest);
    let value = match rest.chars().next() {
        Some('#') if spaced => String::new(),
        Some(quote @ ('"' | '\'')) => quoted(rest, quote)?,
        _ => unquoted(take_until(rest, |c| c == '\n')).to_owned(),
    };
    Ok((name, Some(value)))
}

/// A `#` starts a comment only after a space.
fn unquoted(line: &str) -> &str {
    let mut before_each = line.match_indices('#').map(|(at, _)| &line[..at]);
    before_each.find(|text| text.ends_with(is_space)).unwrap_or(line).trim_end_matches(is_space)
}

fn quoted(rest: &mut &str, quote: char) -> Result<String, Fault> {
    let mut value = String::new();
    let mut chars = rest[1..].chars();
    let mut next = || chars.next().ok_or(Fault::OpenQuote);
    loop {
        match next()? {
            c if c == quote => break,
            '\\' => {
                let c = next()?;
                match unescape(c, quote) {
                    Some(meant) => value.push(meant),
                    None => value.extend(['\\', c]),
                }
            }
            c => value.push(c),
        }
    }
    *rest = chars.as_str();
    if line_ends(rest) { Ok(value) } else { Err(Fault::AfterQuote) }
}

/// What a backslash and `c` stand for, if not for themselves.
fn unescape(c: char, quote: char) -> Option<char> {
    match (c, quote) {
        ('\\' | '\'', _) | ('"', '"') => Some(c),
        ('a', '"') => Some('\x07'),
        ('b', '"') => Some('\x08'),
        ('f', '"') => Some('\x0c'),
        ('n', '"') => Some('\n'),
        ('r', '"') => Some('\r'),
        ('t', '"') => Some('\t'),
        ('v', '"') => Some('\x0b'),
        _ => None,
    }
}

struct Values<'a> {
    below: &'a Environment,
    above: &'a Environment,
    own: BTreeMap<&'a str, Option<OsString>>,
    /// What is left of [`FILLED_LIMIT`].
    room: usize,
}

impl<'a> Values<'a> {
    fn set(&mut self, name: &'a str, value: Option<String>) -> Result<(), Fault> {
        let value = value.map(|value| self.fill(&value)).transpose()?;
        self.room = self.room.saturating_sub(value.as_ref().map_or(0, |value| value.len()));
        let unsets = value.is_none();
        match self.own.insert(name, value) {
            // After `A=1`, `export A` keeps the value in a shell and drops it in python-dotenv.
            Some(Some(_)) if unsets => Err(Fault::Unset),
            _ => Ok(()),
        }
    }

    /// Fills in `${NAME}` and `${NAME:-default}`. Any other dollar sign stays.
    fn fill(&self, mut rest: &str) -> Result<OsString, Fault> {
        let mut filled = OsString::new();
        while let Some((before, mut after)) = rest.split_once("${") {
            let name = take_until(&mut after, |c| c == '}' || c == ':');
            let (default, after) = match (after.strip_prefix('}'), after.strip_prefix(":-")) {
                (Some(after), _) => (None, after),
                (_, Some(after)) => match after.split_once('}') {
                    Some((default, after)) => (Some(default), after),
                    None => break,
                },
                (None, None) => {
                    filled.push(&rest[..rest.len() - after.len()]);
                    rest = after;
                    continue;
                }
            };
            filled.push(before);
            filled.push(self.get(name, default)?);
            if filled.len() > self.room {
                return Err(Fault::TooLarge);
            }
            rest = after;
        }
        filled.push(rest);
        Ok(filled)
    }

    fn get<'b>(&'b self, name: &str, default: Option<&'b str>) -> Result<&'b OsStr, Fault> {
        let found = |env: &'b Environment| env.get(OsStr::new(name)).map(OsString::as_os_str);
        let value = found(self.above).or_else(|| match self.own.get(name) {
            Some(own) => own.as_deref(),
            None => found(self.below).or(default.map(OsStr::new)),
        });
        value.ok_or_else(|| Fault::Unknown(is_usual_name(name).then(|| name.to_owned())))
    }
}
