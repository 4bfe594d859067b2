//! YAML as a tree of text. No scalar is given a type here: the key that holds it decides that.

mod edit;
mod load;
mod syntax;

use std::rc::Rc;

pub(crate) use self::edit::set;
pub(crate) use self::load::load;
use crate::report::Span;

/// An alias is the very node of its anchor, and merge keys have been applied.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub span: Span,
    pub anchored: bool,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    /// Nothing was written.
    Empty,
    /// `bare` is without quotes, block indicator or tag.
    Text {
        text: String,
        bare: bool,
    },
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: Rc<str>,
    pub key_span: Span,
    pub value: Rc<Node>,
}

impl Node {
    /// The text of a scalar that was written without quotes.
    pub fn bare(&self) -> Option<&str> {
        if let Content::Text { text, bare: true } = &self.content { Some(text) } else { None }
    }

    pub fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub fn describe(&self) -> &'static str {
        match self.content {
            Content::Empty => "empty",
            Content::Text { .. } => "text",
            Content::List(_) => "a list",
            Content::Map(_) => "a mapping",
        }
    }
}
