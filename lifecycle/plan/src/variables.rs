//! `${{ name }}`: the plan's `vars`, and `--var`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use crate::diagnostic::Problem;
use crate::report::{Finding, Report, Span, quote};
use crate::{limits, shell};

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

/// Text with its variables filled in.
#[derive(Default)]
pub(crate) struct Filled {
    pub text: String,
    /// The parts that came from `--var`, in order, each with that variable's name. They are data,
    /// where the rest is the plan's author's code. None is empty.
    given: Vec<(Range<usize>, Rc<str>)>,
}

impl Filled {
    /// Refuses a `--var` that would act as code if a shell read this text.
    pub fn as_script(&self) -> Result<(), Finding> {
        let (mut script, mut values) = (shell::Script::new(&self.text), self.given.iter());
        let Some((name, c)) =
            values.find_map(|(at, name)| Some((name, script.syntax_in(at.clone())?)))
        else {
            return Ok(());
        };
        let what = if c == ' ' { "a space".to_owned() } else { format!("{c:?}") };
        let message = format!("--var {name} holds {what}, which is syntax to this command's shell");
        Err(Finding::error(Problem::BadValue, message).help(format!(
            "set `env: {{VALUE: \"${{{{ {name} }}}}\"}}` and write \"$VALUE\" in the script, \
             or make it an argument of its own in a list command"
        )))
    }

    fn push(&mut self, value: &Self, consumer: Consumer) {
        let mut from = 0;
        for (at, name) in &value.given {
            self.push_written(&value.text[from..at.start], consumer);
            self.push_given(&value.text[at.clone()], name, consumer);
            from = at.end;
        }
        self.push_written(&value.text[from..], consumer);
    }

    fn push_written(&mut self, text: &str, consumer: Consumer) {
        match consumer {
            Consumer::Other => self.text.push_str(text),
            Consumer::Argument => self.text.push_str(&text.replace("${{", "$${{")),
        }
    }

    fn push_given(&mut self, text: &str, name: &Rc<str>, consumer: Consumer) {
        if text.is_empty() {
            return;
        }
        // A lone dollar sign before it would join it in a reference.
        if consumer == Consumer::Argument
            && text.starts_with(['$', '{'])
            && trailing_dollars(&self.text) % 2 == 1
        {
            self.text.push('$');
        }
        let start = self.text.len();
        match consumer {
            Consumer::Other => self.text.push_str(text),
            Consumer::Argument => self.text.push_str(&text.replace('$', "$$")),
        }
        self.given.push((start..self.text.len(), name.clone()));
    }
}

fn trailing_dollars(text: &str) -> usize {
    text.len() - text.trim_end_matches('$').len()
}

#[derive(Clone)]
enum State {
    /// Declared without a value, so `--var` must give one.
    Required,
    Written(Rc<str>, Span),
    Resolving,
    /// `None` once the reason has been reported.
    Resolved(Option<Rc<Filled>>),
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
    /// The text is not from a plan, and `${{` means nothing in it.
    literal: bool,
}

impl<'a> Variables<'a> {
    pub fn new(given: &Vars, report: &'a Report) -> Self {
        let variable = |name: &str, value: &str| {
            let mut filled = Filled::default();
            filled.push_given(value, &name.into(), Consumer::Other);
            let state = RefCell::new(State::Resolved(Some(filled.into())));
            Variable { declared: None, state, used: Cell::new(false) }
        };
        let all = given.iter().map(|(name, value)| (name.clone(), variable(name, value))).collect();
        Self { report, all, inserted: Cell::new(0), literal: false }
    }

    pub fn none(report: &'a Report) -> Self {
        Self { literal: true, ..Self::new(&Vars::new(), report) }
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

    pub fn fill(&self, text: &str, span: Span, consumer: Consumer) -> Option<Filled> {
        if self.literal {
            return Some(Filled { text: text.to_owned(), given: Vec::new() });
        }
        self.fill_at(text, span, consumer, 0)
    }

    /// Refuses a `--var` that the plan knows nothing of: it is most likely misspelt.
    pub fn refuse_strangers(&self) {
        for name in self.strangers() {
            let help = self.report.suggest(name, self.declared());
            let message =
                format!("--var sets {}, which the plan neither declares nor uses", quote(name));
            self.report.add(
                Finding::error(Problem::UnknownVariable, message)
                    .help(help.unwrap_or_else(|| "leave it out, or add it to `vars`".to_owned())),
            );
        }
    }

    pub fn declared(&self) -> impl Iterator<Item = &str> {
        self.all.iter().filter(|(_, it)| it.declared.is_some()).map(|(name, _)| &**name)
    }

    /// Those that were given, and are neither declared nor used so far.
    pub fn strangers(&self) -> impl Iterator<Item = &String> {
        let unknown = self.all.iter().filter(|(_, it)| it.declared.is_none() && !it.used.get());
        unknown.map(|(name, _)| name)
    }

    fn fill_at(&self, text: &str, span: Span, consumer: Consumer, depth: usize) -> Option<Filled> {
        let (mut filled, mut rest) = (Filled::default(), text);
        while let Some((before, after)) = rest.split_once("${{") {
            let dollars = trailing_dollars(before);
            filled.text.push_str(before);
            rest = after;
            match consumer {
                Consumer::Other if dollars > 0 => filled.text.push_str("{{"),
                Consumer::Argument if dollars % 2 == 1 => filled.text.push_str("${{"),
                Consumer::Other | Consumer::Argument => {
                    let Some((name, after)) = after.split_once("}}") else {
                        let finding = Finding::error(Problem::BadValue, "`${{` is never closed");
                        let help = "close it with `}}`, or write `$${{` for the text `${{`";
                        return self.report.refuse(finding.at(span).help(help));
                    };
                    let value = self.value(name.trim(), span, depth)?;
                    self.spend(value.text.len() + size_of_val(&*value.given), span)?;
                    filled.push(&value, consumer);
                    rest = after;
                }
            }
        }
        filled.text.push_str(rest);
        Some(filled)
    }

    fn value(&self, name: &str, span: Span, depth: usize) -> Option<Rc<Filled>> {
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
