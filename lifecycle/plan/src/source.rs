//! From bytes, however an editor saved them, to UTF-8 text with line feeds.

use std::io::Read;
use std::path::Path;

use crate::diagnostic::{Diagnostics, Problem};
use crate::limits;
use crate::report::{Finding, Span};

/// UTF-16 takes up to twice the bytes of the same text in UTF-8.
fn raw_size(limit: usize) -> usize {
    2 * limit + 2
}

/// A plan file that has been decoded, but not checked.
#[derive(Clone, Debug)]
pub struct File {
    /// What diagnostics call it.
    pub name: String,
    pub text: String,
}

/// Reads a file, or standard input for `-`. It stops at the size limit.
pub fn read(path: &Path) -> Result<File, Diagnostics> {
    let stdin = path == Path::new("-");
    let name = if stdin { "<stdin>".to_owned() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let mut take =
        |from: &mut dyn Read| from.take(raw_size(limits::BYTES) as u64 + 1).read_to_end(&mut bytes);
    let outcome = if stdin {
        take(&mut std::io::stdin())
    } else {
        std::fs::File::open(path).and_then(|mut file| take(&mut file))
    };
    if let Err(error) = outcome {
        return Err(Finding::error(Problem::Unreadable, format!("cannot read {name}: {error}"))
            .help("give the path of a plan file, or `-` for standard input")
            .alone(&name, ""));
    }
    Ok(File { text: decode(&name, &bytes)?, name })
}

/// Decodes UTF-8, or the UTF-16 that a byte order mark announces. Lines keep their numbers.
pub fn decode(file: &str, bytes: &[u8]) -> Result<String, Diagnostics> {
    decode_up_to(limits::BYTES, file, bytes)
}

/// [`decode`], for YAML files that have another size limit than plans.
pub fn decode_up_to(limit: usize, file: &str, bytes: &[u8]) -> Result<String, Diagnostics> {
    let too_large = || {
        let message = format!("the file is larger than the limit of {} MiB", limit >> 20);
        Finding::error(Problem::Limit, message)
            .help("check that this is the right file; if it is, split it")
            .alone(file, "")
    };
    if bytes.len() > raw_size(limit) {
        return Err(too_large());
    }
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let refuse = |at: usize, message: String, help: &str| {
        let finding = Finding::error(Problem::Encoding, message).at(Span::point(at));
        Err(finding.help(help).alone(file, &text))
    };
    if let Some(at) = text.find('\0') {
        let message = "the file holds a NUL, as UTF-32 does and UTF-16 with no byte order mark";
        return refuse(at, message.to_owned(), "save it as UTF-8");
    }
    if let Some((at, c)) =
        text.char_indices().find(|(_, c)| c.is_ascii_control() && !"\n\t".contains(*c))
    {
        let message = format!("the file holds the control character U+{:04X}", u32::from(c));
        let help = "remove it, or write it inside double quotes as an escape such as \\x1b";
        return refuse(at, message, help);
    }
    if malformed {
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        return refuse(
            at,
            format!("the file is not valid {}", encoding.name()),
            "save it as UTF-8",
        );
    }
    if text.len() > limit {
        return Err(too_large());
    }
    Ok(text)
}
