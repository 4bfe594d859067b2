//! What is wrong with a plan, as data and as text.

use std::fmt;

use console::Style;
use serde::Serialize;
use usher_model::text;

/// A gRPC status travels in a header, percent-encoded, and peers take 8 to 16 KiB of headers.
const MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

/// The kind of a diagnostic, for programs. Its wording may change; this does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Problem {
    Unreadable,
    Encoding,
    Syntax,
    Tab,
    SecondDocument,
    Limit,
    DuplicateKey,
    UnknownKey,
    MissingKey,
    BadValue,
    UnknownVariable,
    UnknownStep,
    UnknownStage,
    UnknownPort,
    Conflict,
    ImpossibleBudget,
    Deadlock,
    Template,
    NoEffect,
    Manifest,
    DuplicateObject,
    HookNotRun,
    StrandedHook,
    UnsteadyChart,
}

impl Problem {
    pub fn code(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::Encoding => "encoding",
            Self::Syntax => "syntax",
            Self::Tab => "tab",
            Self::SecondDocument => "second_document",
            Self::Limit => "limit",
            Self::DuplicateKey => "duplicate_key",
            Self::UnknownKey => "unknown_key",
            Self::MissingKey => "missing_key",
            Self::BadValue => "bad_value",
            Self::UnknownVariable => "unknown_variable",
            Self::UnknownStep => "unknown_step",
            Self::UnknownStage => "unknown_stage",
            Self::UnknownPort => "unknown_port",
            Self::Conflict => "conflict",
            Self::ImpossibleBudget => "impossible_budget",
            Self::Deadlock => "deadlock",
            Self::Template => "template",
            Self::NoEffect => "no_effect",
            Self::Manifest => "manifest",
            Self::DuplicateObject => "duplicate_object",
            Self::HookNotRun => "hook_not_run",
            Self::StrandedHook => "stranded_hook",
            Self::UnsteadyChart => "unsteady_chart",
        }
    }
}

impl From<Problem> for &str {
    fn from(problem: Problem) -> Self {
        problem.code()
    }
}

/// One error or warning. All of its text is safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub problem: Problem,
    /// That of the first label.
    pub file: String,
    pub message: String,
    pub help: Option<String>,
    /// The first is where the problem is. Empty if it has no place in the file.
    pub labels: Vec<Label>,
}

/// A place in a file, and what is said about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Label {
    /// The plan, or one of its manifests.
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    pub text: String,
    /// The line, shortened if it is long. For a manifest, whose lines may be a Secret's, the name
    /// of the object that begins there, if it has one.
    pub excerpt: String,
    /// The terminal cells of the excerpt that are meant.
    #[serde(skip)]
    pub(crate) underline: std::ops::Range<usize>,
}

impl Diagnostic {
    /// Several lines, with no line feed after the last.
    pub fn render(&self, color: bool) -> String {
        let plain = Style::new().force_styling(color);
        let (word, loud) = match self.severity {
            Severity::Error => ("error", plain.clone().red().bold()),
            Severity::Warning => ("warning", plain.clone().yellow().bold()),
        };
        let (bold, frame) = (plain.clone().bold(), plain.blue());
        let width = self.labels.iter().map(|label| label.line.to_string().len()).max().unwrap_or(1);
        let margin = |text: &str, mark| frame.apply_to(format!("{text:>width$} {mark}"));

        let mut lines = vec![format!("{}: {}", loud.apply_to(word), bold.apply_to(&self.message))];
        let place = self.labels.first().map(|label| format!(":{}:{}", label.line, label.column));
        let arrow = frame.apply_to(format!("{:width$}-->", ""));
        lines.push(format!("{arrow} {}{}", self.file, place.unwrap_or_default()));
        let mut shown = &self.file;
        for Label { file, line, column, excerpt, underline, text } in &self.labels {
            if std::mem::replace(&mut shown, file) != file {
                lines.push(format!("{arrow} {file}:{line}:{column}"));
            }
            if excerpt.is_empty() && text.is_empty() && underline.is_empty() {
                continue;
            }
            lines.push(format!("{} {excerpt}", margin(&line.to_string(), '|')));
            let carets = format!("{} {text}", "^".repeat(underline.len().max(1)));
            let indent = " ".repeat(underline.start);
            lines.push(format!("{} {indent}{}", margin("", '|'), loud.apply_to(carets.trim_end())));
        }
        if let Some(help) = &self.help {
            let help = help.replace('\n', &format!("\n{:1$}", "", width + 9));
            lines.push(format!("{} {} {help}", margin("", '='), bold.apply_to("help:")));
        }
        lines.join("\n")
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

/// All that was found in one file, in the order of its lines: its errors, or else its warnings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Diagnostics(pub(crate) Vec<Diagnostic>);

impl Diagnostics {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Diagnostic> {
        self.0.iter()
    }

    /// All of them, for a terminal.
    pub fn render(&self, color: bool) -> String {
        self.iter().map(|diagnostic| diagnostic.render(color)).collect::<Vec<_>>().join("\n\n")
    }
}

impl<'a> IntoIterator for &'a Diagnostics {
    type Item = &'a Diagnostic;
    type IntoIter = std::slice::Iter<'a, Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// Plain text, short enough for the message of a gRPC status.
impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.render(false);
        f.write_str(text::head(&all, MESSAGE_BYTES))?;
        if all.len() > MESSAGE_BYTES {
            f.write_str("\n... `usher plan check` prints the rest")?;
        }
        Ok(())
    }
}

impl std::error::Error for Diagnostics {}
