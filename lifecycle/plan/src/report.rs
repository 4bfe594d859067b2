//! Collects findings while a file is read, and gives them their lines at the end.

use std::cell::RefCell;

use console::measure_text_width;
use usher_manifests::Place;
use usher_model::text::{head, printable};

use crate::diagnostic::{Diagnostic, Diagnostics, Label, Problem, Severity};
use crate::limits;

/// Bytes of the decoded text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn point(at: usize) -> Self {
        Self { start: at, end: at }
    }
}

/// A diagnostic that has spans in place of lines.
#[derive(Debug)]
#[must_use]
pub(crate) struct Finding {
    severity: Severity,
    problem: Problem,
    message: String,
    help: Option<String>,
    labels: Vec<(Spot, String)>,
}

#[derive(Debug, PartialEq)]
enum Spot {
    Plan(Span),
    /// A line of a manifest or a template, and what is shown for it.
    File(Place, String),
}

impl Finding {
    pub fn error(problem: Problem, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { severity: Severity::Error, problem, message, help: None, labels: Vec::new() }
    }

    pub fn warning(problem: Problem, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(problem, message) }
    }

    pub fn at(self, span: Span) -> Self {
        self.label(span, "")
    }

    pub fn label(mut self, span: Span, text: impl Into<String>) -> Self {
        self.labels.push((Spot::Plan(span), text.into()));
        self
    }

    pub fn in_file(
        mut self,
        place: &Place,
        shown: impl Into<String>,
        text: impl Into<String>,
    ) -> Self {
        self.labels.push((Spot::File(place.clone(), shown.into()), text.into()));
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// For an error after which nothing more can be read.
    pub fn alone(self, file: &str, text: &str) -> Diagnostics {
        Diagnostics(vec![self.locate(file, text)])
    }

    fn span(&self) -> Option<Span> {
        match self.spot()? {
            Spot::Plan(span) => Some(*span),
            Spot::File(..) => None,
        }
    }

    fn spot(&self) -> Option<&Spot> {
        self.labels.first().map(|(spot, _)| spot)
    }

    fn locate(self, file: &str, text: &str) -> Diagnostic {
        let labels = self.labels.iter().map(|(spot, words)| match spot {
            Spot::Plan(span) => label(file, text, *span, words),
            Spot::File(place, shown) => {
                let whole = Span { start: 0, end: shown.len() };
                Label { line: place.line, ..label(&place.file, shown, whole, words) }
            }
        });
        let labels: Vec<Label> = labels.collect();
        Diagnostic {
            severity: self.severity,
            problem: self.problem,
            file: labels.first().map_or_else(|| printable(file).into_owned(), |it| it.file.clone()),
            message: printable(&self.message).into_owned(),
            help: self.help.map(|help| printable(&help).into_owned()),
            labels,
        }
    }
}

/// Shared by everything that reads one file.
#[derive(Default)]
pub(crate) struct Report {
    errors: RefCell<Vec<Finding>>,
    warnings: RefCell<Vec<Finding>>,
}

impl Report {
    pub fn add(&self, finding: Finding) {
        let mut list = match finding.severity {
            Severity::Error => self.errors.borrow_mut(),
            Severity::Warning => self.warnings.borrow_mut(),
        };
        // A mistake under an anchor is met again at each alias.
        let repeated =
            |old: &Finding| old.spot() == finding.spot() && old.message == finding.message;
        if list.len() < limits::DIAGNOSTICS && !list.iter().any(repeated) {
            list.push(finding);
        }
    }

    /// Reports why there is no value.
    pub fn refuse<T>(&self, finding: Finding) -> Option<T> {
        self.add(finding);
        None
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.borrow().is_empty()
    }

    /// "did you mean", or else the choices. The search is skipped once no more errors are taken.
    pub fn suggest<'a>(
        &self,
        word: &str,
        choices: impl IntoIterator<Item = &'a str>,
    ) -> Option<String> {
        if self.errors.borrow().len() >= limits::DIAGNOSTICS {
            return None;
        }
        let word = head(word.trim(), 64).to_lowercase();
        let allowed = word.len().div_ceil(3).min(3);
        choices
            .into_iter()
            .filter(|choice| choice.len().abs_diff(word.len()) <= allowed)
            .take(2000)
            .map(|choice| (strsim::osa_distance(&word, &choice.to_lowercase()), choice))
            .filter(|(distance, _)| *distance <= allowed)
            .min()
            .map(|(_, choice)| format!("did you mean {}?", quote(choice)))
    }

    pub fn finish(self, file: &str, text: &str) -> Diagnostics {
        let mut findings = if self.has_errors() { self.errors } else { self.warnings }.into_inner();
        findings.sort_by_key(Finding::span);
        Diagnostics(findings.into_iter().map(|finding| finding.locate(file, text)).collect())
    }
}

/// The user's text inside a message: on one line, and not too long.
pub(crate) fn quote(text: &str) -> String {
    let shown = head(text, 80);
    let more = if shown.len() < text.len() { "..." } else { "" };
    format!("`{}{more}`", shown.replace('\n', "\\n"))
}

/// `` `a`, `b` or `c` ``.
pub(crate) fn either<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let words: Vec<String> = words.into_iter().take(40).map(quote).collect();
    match words.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} or {last}", rest.join(", ")),
        None => "none".to_owned(),
    }
}

fn label(file: &str, text: &str, span: Span, words: &str) -> Label {
    // JSON may be one line of megabytes.
    const AROUND: usize = 80;
    let start = text.floor_char_boundary(span.start);
    let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
    let line_end = text[start..].find('\n').map_or(text.len(), |at| start + at);
    let end = text.floor_char_boundary(span.end.clamp(start, line_end.min(start + AROUND)));
    let from = text.ceil_char_boundary(start.saturating_sub(AROUND).max(line_start));
    let to = text.floor_char_boundary((end + AROUND).min(line_end));

    let show = |part: &str| printable(part).replace('\t', "    ");
    let dots = |cut: bool| if cut { "..." } else { "" };
    let before = format!("{}{}", dots(from > line_start), show(&text[from..start]));
    let meant = show(&text[start..end]);
    let indent = measure_text_width(&before);
    Label {
        file: printable(file).into_owned(),
        line: text[..line_start].matches('\n').count() + 1,
        column: text[line_start..start].chars().count() + 1,
        text: printable(words).into_owned(),
        underline: indent..indent + measure_text_width(&meant),
        excerpt: format!("{before}{meant}{}{}", show(&text[end..to]), dots(to < line_end)),
    }
}
