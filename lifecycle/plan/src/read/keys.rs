//! Reads keys by their definitions in [`usher_model::keys`], from a plan or from a router's flags.
//!
//! Each value is checked by its shape and becomes JSON, from which serde builds the struct.

use std::cell::RefCell;
use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};
use usher_model::keys::{Absent, Key, Section, Shape};
use usher_model::spec::{Amount, Balancer, Signal};

use super::Reader;
use super::fields::Fields;
use super::places::Purpose;
use super::value::Value;
use crate::diagnostic::Problem;
use crate::limits;
use crate::report::{Report, Span};
use crate::variables::Variables;
use crate::yaml::{Content, Node};

impl Fields<'_> {
    /// The struct that `keys` belong to. `others` are its fields that have a reader of their own.
    pub fn build<T: DeserializeOwned, const N: usize>(
        self,
        keys: &'static [Key],
        others: [(&str, Json); N],
    ) -> Option<T> {
        let mut object = self.object(keys.iter());
        object.extend(others.map(|(name, value)| (name.to_owned(), value)));
        self.value.typed(object.into())
    }

    fn object(self, keys: impl Iterator<Item = &'static Key>) -> Map<String, Json> {
        let field =
            |key: &Key| Some((key.name.to_owned(), self.value.key_or(key, self.get(key.name))?));
        keys.filter_map(field).collect()
    }
}

impl Value<'_> {
    /// It lacks a field only where a key has been refused, which needs no second error.
    pub fn typed<T: DeserializeOwned>(self, json: Json) -> Option<T> {
        match serde_json::from_value(json) {
            Ok(value) => Some(value),
            Err(_) if self.reader.report.has_errors() => None,
            Err(error) => self.refuse(Problem::BadValue, error.to_string(), "report this as a bug"),
        }
    }

    /// What a key of this mapping comes to. One that is refused counts as left out.
    fn key_or(self, key: &Key, written: Option<Value<'_>>) -> Option<Json> {
        let json = written.and_then(|value| value.shaped(key.shape));
        match key.absent {
            Absent::Unset | Absent::Refused => json,
            Absent::Risky { .. } => json.filter(|json| *json != "none"),
            Absent::Default(default) => json.or_else(|| {
                let node = node(key.shape, default.split(", "));
                Value { reader: self.reader, key: key.name, key_span: self.key_span, node: &node }
                    .shaped(key.shape)
            }),
        }
    }

    pub fn shaped(self, shape: Shape) -> Option<Json> {
        Some(match shape {
            Shape::Text => self.text()?.into(),
            Shape::Line => self.line()?.into(),
            Shape::Checked(rule) => (rule.check)(&self.line()?)
                .map_or_else(|help| self.must_be(rule.what, help), Some)?
                .into(),
            Shape::Path => self.path()?.into(),
            Shape::Texts => Json::Array(self.each(|item| item.shaped(Shape::Text))?),
            Shape::Flag => self.flag()?.into(),
            Shape::Count(least, most) => self.count(least..=most)?.into(),
            Shape::Amount => json!(self.amount()?),
            Shape::Duration => json!(self.duration()?),
            Shape::PositiveDuration => json!(self.positive_duration()?),
            Shape::Signal => json!(self.signal()?),
            Shape::Command => json!(self.command()?),
            Shape::StepCommand => json!(self.command_for(Purpose::RemoveWhen)?),
            Shape::Word(words) => words[self.choice(words)?].into(),
            Shape::Section(section) => self.fields(section)?.object(section.keys()).into(),
            Shape::Abridged(section) => self.abridged(section)?,
            Shape::List(shape) => Json::Array(self.each(|item| item.shaped(*shape))?),
            Shape::CountOr(_) | Shape::Named(_) | Shape::Stages => {
                let message = format!("`{}` needs a reader of its own", self.key);
                return self.refuse(Problem::BadValue, message, "report this as a bug");
            }
        })
    }

    fn abridged(self, section: &'static Section) -> Option<Json> {
        if matches!(self.node.content, Content::Map(_)) {
            return self.shaped(Shape::Section(section));
        }
        let field = |(index, key): (usize, &Key)| {
            Some((key.name.to_owned(), self.key_or(key, (index == 0).then_some(self))?))
        };
        Some(Json::Object(section.keys().enumerate().filter_map(field).collect()))
    }

    fn amount(self) -> Option<Amount> {
        let text = self.text()?;
        match text.trim().strip_suffix('%') {
            Some(percent) => self.number(percent, 0..=100, " percent").map(Amount::Percent),
            None => {
                self.number(&text, 0..=limits::REPLICAS, ", or a percentage").map(Amount::Count)
            }
        }
    }

    fn signal(self) -> Option<Signal> {
        let text = self.text()?.trim().to_ascii_uppercase();
        let numbered = text.parse().ok().filter(|number| (1..=64).contains(number)).map(Signal);
        Signal::from_name(&text).or(numbered).or_else(|| {
            let close = self.reader.report.suggest(text.trim_start_matches("SIG"), Signal::NAMES);
            self.must_be(
                "a signal",
                close.unwrap_or_else(|| "write a name such as `TERM` or `SIGINT`".to_owned()),
            )
        })
    }
}

/// A value that is in no file: a default, or a flag's.
fn node<'a>(shape: Shape, mut texts: impl Iterator<Item = &'a str>) -> Node {
    let content = if let Shape::List(shape) = shape {
        Content::List(texts.map(|text| Rc::new(node(*shape, [text].into_iter()))).collect())
    } else if let Shape::Section(_) = shape {
        Content::Map(Vec::new())
    } else {
        Content::Text { text: texts.next().unwrap_or_default().to_owned(), bare: false }
    };
    Node { span: Span::default(), anchored: false, content }
}

/// The flag of a router's key, without its dashes.
pub fn flag_name(key: &Key) -> String {
    key.name.replace('_', "-")
}

/// Reads the flags of `usher router run` as the keys of this kind of router. `given` has a flag's
/// values, if it was given. They are taken as typed: `${{ name }}` means nothing in them.
pub fn balancer_from_flags(
    kind: &str,
    section: &'static Section,
    given: impl Fn(&Key) -> Option<Vec<String>>,
) -> Result<Balancer, String> {
    let report = Report::default();
    let reader = Reader {
        library: &Default::default(),
        report: &report,
        variables: Variables::none(&report),
        snippets: RefCell::default(),
    };
    let empty = node(Shape::Section(section), [].into_iter());
    let whole = Value { reader: &reader, key: kind, key_span: empty.span, node: &empty };
    let mut object = Map::new();
    for key in section.keys() {
        let flag = format!("--{}", flag_name(key));
        let written = given(key).map(|texts| node(key.shape, texts.iter().map(String::as_str)));
        if let (None, Absent::Risky { risk, give }) = (&written, key.absent) {
            return Err(format!("{risk}: give {flag} {give}, or accept that with {flag} none"));
        }
        let written = written.as_ref().map(|node| Value { key: &flag, node, ..whole });
        object.extend(whole.key_or(key, written).map(|json| (key.name.to_owned(), json)));
    }
    let balancer = whole.typed(json!({kind: object})).filter(|_| !report.has_errors());
    balancer.ok_or_else(|| report.finish("", "").iter().take(1).map(in_one_line).collect())
}

fn in_one_line(error: &crate::Diagnostic) -> String {
    format!("{}; {}", error.message, error.help.as_deref().unwrap_or_default())
}
