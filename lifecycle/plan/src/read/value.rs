//! One value of the plan, read as the type that its key calls for. A reader returns `None` only
//! after it has reported why.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use usher_model::ids::BadName;
use usher_model::spec::Command;

use super::Reader;
use super::places::{Purpose, Snippet};
use crate::diagnostic::Problem;
use crate::report::{Finding, Span, either, quote};
use crate::shell::Words;
use crate::variables::{Consumer, Filled};
use crate::yaml::{Content, Entry, Node};
use crate::{duration, limits};

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub reader: &'a Reader<'a>,
    pub key: &'a str,
    pub key_span: Span,
    pub node: &'a Node,
}

impl<'a> Value<'a> {
    /// The text itself, or else the key: a list or a mapping has no one place.
    pub fn span(self) -> Span {
        if matches!(self.node.content, Content::Text { .. }) {
            self.node.span
        } else {
            self.key_span
        }
    }

    pub fn child(self, entry: &'a Entry) -> Self {
        Self { key: &entry.key, key_span: entry.key_span, node: &entry.value, ..self }
    }

    pub fn refuse<T>(
        self,
        problem: Problem,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Option<T> {
        self.reader.report.refuse(Finding::error(problem, message).at(self.span()).help(help))
    }

    /// Refuses it with "`key` must be …".
    pub fn must_be<T>(self, what: &str, help: impl Into<String>) -> Option<T> {
        let found = match &self.node.content {
            Content::Text { text, .. } if !text.is_empty() => quote(text),
            Content::Text { .. } => "empty".to_owned(),
            Content::Empty | Content::List(_) | Content::Map(_) => self.node.describe().to_owned(),
        };
        self.refuse(
            Problem::BadValue,
            format!("{} must be {what}, but is {found}", quote(self.key)),
            help,
        )
    }

    pub fn has_no_effect(self, why: &str, help: &str) {
        let message = format!("{} has no effect: {why}", quote(self.key));
        self.reader
            .report
            .add(Finding::warning(Problem::NoEffect, message).at(self.key_span).help(help));
    }

    /// The items of a list; anything else is a list of one.
    pub fn items(self) -> Vec<Self> {
        let item = |node: &'a Node| {
            let empty = matches!(node.content, Content::Empty);
            Self { node, key_span: if empty { self.key_span } else { node.span }, ..self }
        };
        match &self.node.content {
            Content::List(nodes) => nodes.iter().map(|node| item(node)).collect(),
            Content::Empty | Content::Text { .. } | Content::Map(_) => vec![self],
        }
    }

    /// Reads every item, also past one that is refused.
    pub fn each<T, C: FromIterator<T>>(self, read: impl FnMut(Self) -> Option<T>) -> Option<C> {
        let items: Vec<Option<T>> = self.items().into_iter().map(read).collect();
        items.into_iter().collect()
    }

    /// The values of a mapping whose keys are the user's own.
    pub fn named(self, example: &str) -> Vec<Self> {
        if !matches!(self.node.content, Content::Map(_)) {
            self.must_be::<()>("a mapping", format!("write it like `{}: {example}`", self.key));
        }
        self.node.entries().iter().map(|entry| self.child(entry)).collect()
    }

    /// Any text, as typed, with its variables filled in.
    pub fn text(self) -> Option<String> {
        Some(self.filled(Consumer::Other)?.text)
    }

    pub fn filled(self, consumer: Consumer) -> Option<Filled> {
        let filled = match &self.node.content {
            Content::Text { text, .. } => {
                self.reader.variables.fill(text, self.span(), consumer)?
            }
            Content::Empty => {
                return self.must_be("text", "give it a value, or \"\" for empty text");
            }
            Content::List(_) | Content::Map(_) => {
                return self
                    .must_be("text", "put text in quotes if it holds `: ` or starts with [ or {");
            }
        };
        if filled.text.len() > limits::VALUE_BYTES {
            let message = format!("{} is longer than the limit of 128 KiB", quote(self.key));
            return self.refuse(Problem::Limit, message, "put it in a file on the node");
        }
        if filled.text.contains('\0') {
            let message = format!("{} holds a NUL character", quote(self.key));
            return self.refuse(
                Problem::BadValue,
                message,
                "remove it: no process can be given one",
            );
        }
        Some(filled)
    }

    /// One line that is not blank.
    pub fn line(self) -> Option<String> {
        let text = self.text()?;
        let line = text.trim_end_matches('\n');
        if line.trim().is_empty() || line.contains(char::is_control) {
            return self.must_be("one line of text", "give it a value with no line break or tab");
        }
        Some(line.to_owned())
    }

    pub fn path(self) -> Option<String> {
        let path = self.line()?;
        if path == "~" || path.starts_with("~/") {
            return self.must_be("a path", "`~` is not expanded: write the path out");
        }
        if path.contains("${") || path.contains("$USHER_") {
            let help = "only commands get variables of the environment, such as `$USHER_FILES`: \
                        write the path out, or use `${{ name }}` for one of the plan's `vars`";
            return self.must_be("a plain path", help);
        }
        Some(path)
    }

    /// `what` completes "must be", and the parser's error is the help.
    pub fn parsed<T: FromStr<Err = &'static str>>(self, what: &str) -> Option<T> {
        self.text()?.parse().map_or_else(|help| self.must_be(what, help), Some)
    }

    pub fn name<T: FromStr<Err = BadName>>(self) -> Option<T> {
        self.parse_name(self.text()?.trim(), self.span())
    }

    pub fn parse_name<T: FromStr<Err = BadName>>(self, text: &str, span: Span) -> Option<T> {
        let refuse = |BadName { what, rule, .. }| {
            let message = format!("{} is not a valid {what}", quote(text));
            self.reader
                .report
                .refuse(Finding::error(Problem::BadValue, message).at(span).help(rule))
        };
        text.parse().map_or_else(refuse, Some)
    }

    /// The meaning that goes with one of `words`.
    pub fn word<T: Copy, const N: usize>(self, words: [&str; N], meanings: [T; N]) -> Option<T> {
        self.choice(&words).map(|at| meanings[at])
    }

    /// Which of `words` it is.
    pub fn choice(self, words: &[&str]) -> Option<usize> {
        let text = self.text()?;
        if let Some(at) = words.iter().position(|word| *word == text.trim()) {
            return Some(at);
        }
        let help = self.reader.report.suggest(&text, words.iter().copied());
        self.must_be(
            &either(words.iter().copied()),
            help.unwrap_or_else(|| "write one of these".to_owned()),
        )
    }

    pub fn flag(self) -> Option<bool> {
        match self.text()?.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => self.must_be("`true` or `false`", "write one of these"),
        }
    }

    pub fn count(self, range: RangeInclusive<u32>) -> Option<u32> {
        self.number(&self.text()?, range, "")
    }

    /// `text` is the part of the value that should be a number. `or` names its other forms.
    pub fn number(self, text: &str, range: RangeInclusive<u32>, or: &str) -> Option<u32> {
        // Programs that write JSON often make 3 into 3.0.
        let text = text.trim().strip_suffix(".0").unwrap_or(text.trim());
        let what = format!("a whole number from {} to {}{or}", range.start(), range.end());
        match text.parse() {
            Ok(_) if text.len() > 1 && text.starts_with('0') => {
                self.must_be(&what, "leave out the leading zero: to some tools it means octal")
            }
            Ok(number) if range.contains(&number) => Some(number),
            _ if text.contains("${") => self.must_be(&what, "a variable is written `${{ name }}`"),
            _ => self.must_be(&what, "write a number in that range, in plain digits"),
        }
    }

    pub fn duration(self) -> Option<Duration> {
        let refuse = |(problem, help)| {
            self.refuse(Problem::BadValue, format!("{}: {problem}", quote(self.key)), help)
        };
        duration::parse(&self.text()?).map_or_else(refuse, Some)
    }

    pub fn positive_duration(self) -> Option<Duration> {
        match self.duration()? {
            duration if duration < Duration::from_millis(1) => self
                .must_be("at least 1ms", "give it a longer time, or leave it out for the default"),
            duration => Some(duration),
        }
    }

    pub fn command(self) -> Option<Command> {
        self.command_for(Purpose::of(self.key))
    }

    pub fn command_for(self, purpose: Purpose) -> Option<Command> {
        let part = |value: Self, consumer, is_script: bool| {
            let (filled, span) = (value.filled(consumer)?, value.span());
            if is_script && let Err(finding) = filled.as_script() {
                return self.reader.report.refuse(finding.at(span));
            }
            let text = filled.text;
            if text.contains('$') {
                let snippet = Snippet { span, text: text.clone(), consumer, is_script, purpose };
                self.reader.snippets.borrow_mut().push(snippet);
            }
            Some(text)
        };
        let help = "write a string for `sh -c`, or a list of a program and its arguments; \
                    put a string in quotes if it holds `: `";
        let command = match self.node.content {
            Content::Text { .. } => Command::Shell(part(self, Consumer::Other, true)?),
            Content::List(_) => {
                let mut words = Words::default();
                Command::Exec(self.each(|item| {
                    let word = part(item, Consumer::Argument, words.next_is_script());
                    words = words.after(word.as_deref().unwrap_or_default());
                    word
                })?)
            }
            Content::Empty | Content::Map(_) => return self.must_be("a command", help),
        };
        let program = match &command {
            Command::Shell(script) => script.as_str(),
            Command::Exec(words) => words.first().map_or("", String::as_str),
        };
        if program.trim().is_empty() {
            return self.refuse(
                Problem::BadValue,
                format!("{} names no program", quote(self.key)),
                help,
            );
        }
        if matches!(&command, Command::Exec(words) if words.len() == 1) && program.contains(' ') {
            let message = format!("{} is taken for the name of one program", quote(program));
            let help = "put commas between its arguments, or write the command as a string";
            self.reader
                .report
                .add(Finding::warning(Problem::BadValue, message).at(self.span()).help(help));
        }
        Some(command)
    }
}
