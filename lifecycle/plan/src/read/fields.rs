//! A mapping with fixed keys.

use usher_model::keys::{Absent, Section, Shape};

use super::value::Value;
use crate::diagnostic::Problem;
use crate::language;
use crate::report::{Finding, either, quote};
use crate::yaml::{Content, Node};

#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    pub value: Value<'a>,
    section: &'static Section,
    /// It has a key that was refused, which may be the one that seems to be missing.
    misspelt: bool,
}

impl<'a> Value<'a> {
    /// Refuses unknown keys, and the lack of required ones.
    pub fn fields(self, section: &'static Section) -> Option<Fields<'a>> {
        if !matches!(self.node.content, Content::Map(_)) {
            return self.must_be(
                "a mapping",
                format!("write {} like `{}`", section.what, section.example),
            );
        }
        let mut fields = Fields { value: self, section, misspelt: false };
        for entry in self.node.entries() {
            if !entry.key.starts_with("x-") && section.key(&entry.key).is_none() {
                fields.refuse_unknown(self.child(entry));
                fields.misspelt = true;
            }
        }
        for key in section.keys().filter(|key| key.is_required() && fields.get(key.name).is_none())
        {
            let name = key.name;
            let (what, help) = if let Absent::Risky { risk, give } = key.absent {
                let help = format!("name {give}, or write `{name}: none` to accept that");
                (format!("`{name}`, so {risk}"), help)
            } else {
                (quote(name), format!("write {} like `{}`", section.what, section.example))
            };
            fields.lacks::<()>(&what, help);
        }
        Some(fields)
    }
}

impl<'a> Fields<'a> {
    /// `None` if the key is left out, is `null`, or is a list or mapping with nothing under it.
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        let shape = self.section.key(name)?.shape;
        let entry = self.value.node.entries().iter().find(|entry| &*entry.key == name)?;
        (!is_absent(&entry.value, shape)).then(|| self.value.child(entry))
    }

    pub fn read<T>(self, name: &str, read: impl FnOnce(Value<'a>) -> Option<T>) -> Option<T> {
        self.get(name).and_then(read)
    }

    /// The value of whichever of these keys is there. More than one is refused.
    pub fn one_of(self, names: &[&str]) -> Option<Value<'a>> {
        let mut present = names.iter().filter_map(|name| self.get(name));
        let first = present.next()?;
        if let Some(second) = present.next() {
            let message =
                format!("{} has both `{}` and `{}`", self.section.what, first.key, second.key);
            self.value.reader.report.add(
                Finding::error(Problem::Conflict, message)
                    .at(second.key_span)
                    .at(first.key_span)
                    .help(format!("keep one of {}", either(names.iter().copied()))),
            );
        }
        Some(first)
    }

    pub fn lacks<T>(self, what: &str, help: impl Into<String>) -> Option<T> {
        if self.misspelt {
            return None;
        }
        self.value.refuse(
            Problem::MissingKey,
            format!("{} has no {what}", quote(self.value.key)),
            help,
        )
    }

    fn refuse_unknown(self, value: Value<'a>) {
        let report = value.reader.report;
        let names = || self.section.keys().map(|key| key.name);
        let synonym = language::SYNONYMS
            .iter()
            .find(|(theirs, ours)| *theirs == value.key && self.section.key(ours).is_some());
        let elsewhere = [&language::SERVICE, &language::JOB, &language::RESOURCE, &language::PLAN]
            .into_iter()
            .find(|section| section.key(value.key).is_some());
        let help = if value.key.contains('\u{a0}') {
            "it holds no-break spaces: replace them with spaces".to_owned()
        } else if value.key.contains(':') {
            "put a space after the colon".to_owned()
        } else if let Some((_, ours)) = synonym {
            format!("did you mean `{ours}`?")
        } else if let Some(close) = report.suggest(value.key, names()) {
            close
        } else if let Some(section) = elsewhere {
            format!("it is a key of {}: check its indentation, or remove it", section.what)
        } else {
            format!("use {}; start a key of your own with `x-`", either(names()))
        };
        let message = format!("unknown key {} in {}", quote(value.key), self.section.what);
        report.add(Finding::error(Problem::UnknownKey, message).at(value.key_span).help(help));
    }
}

fn is_absent(node: &Node, shape: Shape) -> bool {
    let collection = matches!(
        shape,
        Shape::Texts | Shape::List(_) | Shape::Section(_) | Shape::Named(_) | Shape::Stages
    );
    match node.bare() {
        // `dir: ~` is meant as the home directory, so it must be refused and not dropped.
        Some("~") => !matches!(shape, Shape::Path),
        Some(text) => matches!(text, "null" | "Null" | "NULL"),
        None => collection && matches!(node.content, Content::Empty),
    }
}
