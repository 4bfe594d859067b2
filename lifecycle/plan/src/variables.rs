//! `${{ name }}`: the plan's `vars`, and `--var`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::diagnostic::Problem;
use crate::limits;
use crate::report::{Finding, Report, Span, quote};

/// Values from `--var`, by name.
pub type Vars = BTreeMap<String, String>;

const NAME_RULE: &str = "use ASCII letters, digits, `_`, `-` and `.`";

/// Parses the argument of `--var`.
pub fn parse_var(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) if is_name(name) => Ok((name.to_owned(), value.to_owned())),
        Some((name, _)) => Err(format!("{} is not a variable's name: {NAME_RULE}", quote(name))),
        None => Err("write it as NAME=VALUE, as in version=1.5.0".to_owned()),
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

/// What will read the text once its variables are filled in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consumer {
    Other,
    /// The agent, which turns each `$$` into `$`: an escape is left for it to undo.
    Argument,
}

#[derive(Clone)]
enum State {
    /// Declared without a value, so `--var` must give one.
    Required,
    Written(Rc<str>, Span),
    Resolving,
    /// `None` once the reason has been reported.
    Resolved(Option<Rc<str>>),
}

struct Variable {
    declared: Option<Span>,
    state: RefCell<State>,
    used: Cell<bool>,
}

pub(crate) struct Variables<'a> {
    report: &'a Report,
    all: BTreeMap<String, Variable>,
    inserted: Cell<usize>,
}

impl<'a> Variables<'a> {
    pub fn new(given: &Vars, report: &'a Report) -> Self {
        let variable = |value: &str| Variable {
            declared: None,
            state: RefCell::new(State::Resolved(Some(value.into()))),
            used: Cell::new(false),
        };
        let all = given.iter().map(|(name, value)| (name.clone(), variable(value))).collect();
        Self { report, all, inserted: Cell::new(0) }
    }

    /// Adds one of the plan's `vars`, unless `--var` overrides it.
    pub fn declare(&mut self, name: &str, at: Span, value: Option<(&str, Span)>) {
        if !is_name(name) {
            let message = format!("{} is not a variable's name", quote(name));
            self.report.add(Finding::error(Problem::BadValue, message).at(at).help(NAME_RULE));
        }
        let state = value.map_or(State::Required, |(text, span)| State::Written(text.into(), span));
        let variable =
            Variable { declared: None, state: RefCell::new(state), used: Cell::new(false) };
        self.all.entry(name.to_owned()).or_insert(variable).declared = Some(at);
    }

    pub fn fill(&self, text: &str, span: Span, consumer: Consumer) -> Option<String> {
        self.fill_at(text, span, consumer, 0)
    }

    /// Refuses a `--var` that the plan knows nothing of: it is most likely misspelt.
    pub fn refuse_strangers(&self) {
        let known =
            || self.all.iter().filter(|(_, it)| it.declared.is_some()).map(|(name, _)| &**name);
        for (name, variable) in &self.all {
            if variable.declared.is_none() && !variable.used.get() {
                let help = self.report.suggest(name, known());
                let message =
                    format!("--var sets {}, which the plan neither declares nor uses", quote(name));
                self.report.add(
                    Finding::error(Problem::UnknownVariable, message).help(
                        help.unwrap_or_else(|| "leave it out, or add it to `vars`".to_owned()),
                    ),
                );
            }
        }
    }

    fn fill_at(&self, text: &str, span: Span, consumer: Consumer, depth: usize) -> Option<String> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${{") {
            let dollars = before.len() - before.trim_end_matches('$').len();
            filled.push_str(before);
            rest = after;
            match consumer {
                Consumer::Other if dollars > 0 => filled.push_str("{{"),
                Consumer::Argument if dollars % 2 == 1 => filled.push_str("${{"),
                _ => {
                    let Some((name, after)) = after.split_once("}}") else {
                        let finding = Finding::error(Problem::BadValue, "`${{` is never closed");
                        let help = "close it with `}}`, or write `$${{` for the text `${{`";
                        return self.report.refuse(finding.at(span).help(help));
                    };
                    let value = self.value(name.trim(), span, depth)?;
                    self.spend(value.len(), span)?;
                    match consumer {
                        Consumer::Other => filled.push_str(&value),
                        Consumer::Argument => filled.push_str(&value.replace("${{", "$${{")),
                    }
                    rest = after;
                }
            }
        }
        filled.push_str(rest);
        Some(filled)
    }

    fn value(&self, name: &str, span: Span, depth: usize) -> Option<Rc<str>> {
        let refuse = |problem, what: &str, help: String| {
            let message = format!("variable {} {what}", quote(name));
            self.report.refuse(Finding::error(problem, message).at(span).help(help))
        };
        let Some(variable) = self.all.get(name) else {
            let help = self.report.suggest(name, self.all.keys().map(String::as_str));
            let otherwise =
                "add it to `vars` or give it with --var; write `$${{` for the text `${{`";
            return refuse(
                Problem::UnknownVariable,
                "is unknown",
                help.unwrap_or(otherwise.to_owned()),
            );
        };
        variable.used.set(true);
        let value = match variable.state.replace(State::Resolving) {
            State::Resolved(value) => value,
            State::Written(text, at) if depth < limits::DEPTH => {
                self.fill_at(&text, at, Consumer::Other, depth + 1).map(Rc::from)
            }
            State::Written(..) => {
                let what =
                    format!("is reached through more than the limit of {} others", limits::DEPTH);
                refuse(Problem::Limit, &what, "write its value out".to_owned())
            }
            State::Resolving => {
                refuse(Problem::BadValue, "refers to itself", "write its value out".to_owned())
            }
            State::Required => refuse(
                Problem::UnknownVariable,
                "has no value",
                format!("give it with --var {name}=VALUE"),
            ),
        };
        variable.state.replace(State::Resolved(value.clone()));
        value
    }

    fn spend(&self, bytes: usize, span: Span) -> Option<()> {
        let before = self.inserted.replace(self.inserted.get().saturating_add(bytes));
        if self.inserted.get() <= limits::EXPANDED_BYTES {
            return Some(());
        }
        if before <= limits::EXPANDED_BYTES {
            let message = format!(
                "variables add more than the limit of {} MiB",
                limits::EXPANDED_BYTES >> 20
            );
            let help = "look for variables that multiply one another";
            self.report.add(Finding::error(Problem::Limit, message).at(span).help(help));
        }
        None
    }
}
