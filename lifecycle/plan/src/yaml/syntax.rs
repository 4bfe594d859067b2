//! Turns the parser's errors into advice.

use serde_saphyr::granit_parser::{ErrorKind, ScanError};

use crate::diagnostic::Problem;
use crate::limits;
use crate::report::{Finding, Span};

pub(super) fn too_deep(span: Span) -> Finding {
    let message = format!("the plan is nested deeper than the limit of {} levels", limits::DEPTH);
    Finding::error(Problem::Limit, message).at(span).help("look for brackets that are never closed")
}

pub(super) fn explain(text: &str, error: &ScanError) -> Finding {
    let at = text.floor_char_boundary(error.marker().byte_offset().unwrap_or_default());
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return too_deep(Span::point(at));
    }
    let start = text[..at].rfind('\n').map_or(0, |at| at + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    if let Some(tab) = stray_tab(text, start, error.kind()) {
        return Finding::error(Problem::Tab, "this line is indented with a tab")
            .at(Span { start: tab, end: tab + 1 })
            .help("YAML allows only spaces here: replace the tabs with spaces");
    }
    Finding::error(Problem::Syntax, format!("this is not valid YAML: {}", error.info()))
        .at(Span::point(at))
        .help(pasted(text, start + line.len()).unwrap_or(advice(line, at - start, error.kind())))
}

/// What pasting leaves behind. It may be on a line before the one that the parser stops at.
fn pasted(text: &str, end: usize) -> Option<&'static str> {
    text[..end].lines().rev().take(3).map(|line| line.trim_start_matches(' ')).find_map(|line| {
        if line.starts_with("```") {
            Some("remove the lines of backticks: they are Markdown")
        } else if line.starts_with("//") {
            Some("a comment starts with `#`, not `//`")
        } else if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|mark| line.starts_with(mark)) {
            Some("this looks like a merge conflict: resolve it")
        } else if line.contains('\u{a0}') {
            Some("this line or one just above holds no-break spaces: replace them with spaces")
        } else {
            None
        }
    })
}

/// The parser may blame the value before the tab, so the search goes on from that line if it spoke
/// of tabs. JSON is free to use them.
fn stray_tab(text: &str, line_start: usize, kind: &ErrorKind) -> Option<usize> {
    let lines = match kind {
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabAtBlockScalarStart
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar => usize::MAX,
        _ if text.trim_start().starts_with('{') => 0,
        _ => 1,
    };
    let mut start = line_start;
    text[line_start..].split_inclusive('\n').take(lines).find_map(|line| {
        let indent = line.len() - line.trim_start_matches([' ', '\t']).len();
        let tab = line[..indent].find('\t').map(|at| start + at);
        start += line.len();
        tab
    })
}

fn advice(line: &str, column: usize, kind: &ErrorKind) -> &'static str {
    let at_variable = line[..column].ends_with('$') && line[column..].starts_with('{');
    match kind {
        _ if at_variable => {
            "inside [ ] or { }, put a value that holds `${` in quotes, as in \"${{ version }}\""
        }

        ErrorKind::UnknownAnchor => {
            "define the anchor (`&name`) above its alias; if the `*` is text, put the value in quotes"
        }
        ErrorKind::UnknownQuotedScalarEscape | ErrorKind::InvalidQuotedScalarHexEscape => {
            "inside double quotes, write a backslash as `\\\\`; or use single quotes"
        }
        ErrorKind::UnclosedQuotedScalar | ErrorKind::DocumentIndicatorInQuotedScalar => {
            "close the quotes that open here"
        }
        ErrorKind::InvalidTrailingSingleQuotedScalar
        | ErrorKind::InvalidTrailingDoubleQuotedScalar => {
            "a value that starts with a quote must end with it: put other quotes around the whole value"
        }
        ErrorKind::UnclosedFlowCollection { .. }
        | ErrorKind::MismatchedFlowCollectionEnd { .. }
        | ErrorKind::ExpectedFlowMappingSeparator
        | ErrorKind::ExpectedFlowSequenceSeparator => {
            "look for a missing comma or closing bracket, here or just before"
        }
        _ => {
            "line this key up with those beside it; put a value in quotes if it holds `: ` or starts with a symbol"
        }
    }
}
