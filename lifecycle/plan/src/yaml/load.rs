//! Builds the tree from the parser's events, within the limits.

use std::collections::hash_map::Entry as Slot;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{self as parser, Event, Options, Parser, StrInput, Tag};

use super::{Content, Entry, Node, syntax};
use crate::diagnostic::Problem;
use crate::limits;
use crate::report::{Finding, Span, quote};

/// The one document of a file. Empty documents around it are ignored.
pub(crate) fn load(text: &str) -> Result<Rc<Node>, Finding> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    let mut loader = Loader {
        text,
        parser: Parser::new_from_str_with_options(text, options),
        anchors: HashMap::new(),
        aliases: 0,
        size: Size::default(),
    };
    let mut root = None;
    loop {
        let (event, span) = loader.next()?;
        if matches!(event, Event::StreamEnd { .. }) {
            break;
        }
        if !event.is_node() || is_empty(&event) {
            continue;
        }
        if root.is_some() {
            let marker =
                text[..span.start].rfind("\n---").map(|at| Span { start: at + 1, end: at + 4 });
            return Err(Finding::error(
                Problem::SecondDocument,
                "the file holds a second document",
            )
            .at(marker.unwrap_or(span))
            .help(
                "a file holds one plan: remove this separator, or move the rest to another file",
            ));
        }
        root = Some(loader.node(event, span, 0)?.0);
    }
    root.ok_or_else(|| {
        Finding::error(Problem::MissingKey, "the plan is empty")
            .help("the smallest plan is `{name: shop, services: {web: {run: ./web}}}`")
    })
}

/// With aliases written out.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

#[derive(Clone)]
struct Anchored {
    node: Rc<Node>,
    size: Size,
    height: usize,
}

struct Loader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Anchored>,
    aliases: usize,
    size: Size,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Finding> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                let offset = |marker: parser::Marker| marker.byte_offset().unwrap_or_default();
                Ok((event, Span { start: offset(span.start), end: offset(span.end) }))
            }
            Some(Err(error)) => Err(syntax::explain(self.text, &error)),
            None => Err(Finding::error(Problem::Syntax, "the file ends too early")
                .at(Span::point(self.text.len()))),
        }
    }

    /// The node that `event` begins, and how many levels it has inside.
    fn node(
        &mut self,
        event: Event<'a>,
        span: Span,
        depth: usize,
    ) -> Result<(Rc<Node>, usize), Finding> {
        if let Some(id) = event.alias_id() {
            return self.alias(id, span, depth);
        }
        refuse_tag(event.tag(), span)?;
        let before = self.size;
        let bytes = event.scalar().map_or(0, |(text, _)| text.len());
        self.grow(Size { nodes: 1, bytes }, depth, span)?;
        let (content, height) = match event.scalar() {
            Some(_) if is_empty(&event) => (Content::Empty, 0),
            Some((text, style)) => {
                let bare = event.tag().is_none() && style.is_plain();
                (Content::Text { text: text.to_owned(), bare }, 0)
            }
            None => {
                let (children, height) = self.children(depth + 1)?;
                match event {
                    Event::MappingStart { .. } => (Content::Map(entries(&children)?), height),
                    _ => (Content::List(children), height),
                }
            }
        };
        let node = Rc::new(Node { span, anchored: event.anchor_id().is_some(), content });
        if let Some(id) = event.anchor_id() {
            let size = Size {
                nodes: self.size.nodes - before.nodes,
                bytes: self.size.bytes - before.bytes,
            };
            self.anchors.insert(id, Anchored { node: Rc::clone(&node), size, height });
        }
        Ok((node, height))
    }

    fn children(&mut self, depth: usize) -> Result<(Vec<Rc<Node>>, usize), Finding> {
        let (mut children, mut height) = (Vec::new(), 0);
        loop {
            let (event, span) = self.next()?;
            if !event.is_node() {
                return Ok((children, height));
            }
            let (child, below) = self.node(event, span, depth)?;
            children.push(child);
            height = height.max(below + 1);
        }
    }

    fn alias(&mut self, id: usize, span: Span, depth: usize) -> Result<(Rc<Node>, usize), Finding> {
        let Some(Anchored { node, size, height }) = self.anchors.get(&id).cloned() else {
            return Err(Finding::error(Problem::Syntax, "this alias is inside its own anchor")
                .at(span)
                .help("move what the two share under an `x-` key, and refer to it from both"));
        };
        self.aliases += 1;
        self.grow(size, depth + height, span)?;
        Ok((node, height))
    }

    fn grow(&mut self, by: Size, depth: usize, span: Span) -> Result<(), Finding> {
        self.size.nodes += by.nodes;
        self.size.bytes += by.bytes;
        let excess = if depth > limits::DEPTH {
            return Err(syntax::too_deep(span));
        } else if self.aliases > limits::ALIASES {
            format!("{} aliases", limits::ALIASES)
        } else if self.size.nodes > limits::NODES {
            format!("{} keys and values, with its aliases written out", limits::NODES)
        } else if self.size.bytes > limits::EXPANDED_BYTES {
            format!("{} MiB of text, with its aliases written out", limits::EXPANDED_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Finding::error(Problem::Limit, format!("the plan is over the limit of {excess}"))
            .at(span)
            .help("look for aliases that multiply one another, or split the plan"))
    }
}

fn is_empty(event: &Event<'_>) -> bool {
    event.tag().is_none() && event.scalar().is_some_and(|(_, style)| style.is_omitted())
}

/// Other tags ask for something that usher would not do; and `run: ! cmd` would lose its `!`.
fn refuse_tag(tag: Option<&Tag>, span: Span) -> Result<(), Finding> {
    let harmless = |tag: &Tag| {
        matches!(tag.core_suffix(), Some("str" | "int" | "float" | "bool" | "seq" | "map"))
    };
    match tag {
        Some(tag) if !harmless(tag) => {
            let message =
                format!("YAML takes {} for a tag, and plans have none", quote(&tag.original()));
            Err(Finding::error(Problem::Syntax, message)
                .at(span)
                .help("if the `!` is part of the text, put the whole value in quotes"))
        }
        _ => Ok(()),
    }
}

/// Pairs keys with values. A mapping's own keys win over merged ones, and earlier merges over later.
fn entries(children: &[Rc<Node>]) -> Result<Vec<Entry>, Finding> {
    let mut seen: HashMap<&str, Span> = HashMap::new();
    let (mut entries, mut merged) = (Vec::new(), Vec::new());
    for [key, value] in children.as_chunks().0 {
        let Content::Text { text, bare } = &key.content else {
            return Err(Finding::error(Problem::Syntax, format!("this key is {}", key.describe()))
                .at(key.span)
                .help(
                    "a variable is written `${{ name }}`; put other text with braces in quotes",
                ));
        };
        match seen.entry(text) {
            Slot::Vacant(slot) => slot.insert(key.span),
            Slot::Occupied(first) => return Err(duplicate(text, key.span, *first.get())),
        };
        match &value.content {
            _ if !(*bare && text == "<<") => entries.push(Entry {
                key: text.as_str().into(),
                key_span: key.span,
                value: Rc::clone(value),
            }),
            Content::List(items) => merged.extend(items.iter().map(|item| (key.span, item))),
            _ => merged.push((key.span, value)),
        }
    }
    if merged.is_empty() {
        return Ok(entries);
    }
    let mut taken: HashSet<&str> = seen.into_keys().collect();
    for (span, source) in merged {
        let Content::Map(more) = &source.content else {
            return Err(Finding::error(
                Problem::Syntax,
                format!("`<<` cannot merge {}", source.describe()),
            )
            .at(span)
            .help("give it the alias of a mapping, as in `<<: *defaults`"));
        };
        entries.extend(more.iter().filter(|entry| taken.insert(&entry.key)).cloned());
    }
    Ok(entries)
}

fn duplicate(key: &str, second: Span, first: Span) -> Finding {
    let help = match key {
        "<<" => "merge several at once with `<<: [*first, *second]`",
        _ => "remove or rename one of the two",
    };
    Finding::error(Problem::DuplicateKey, format!("duplicate key {}", quote(key)))
        .label(second, "written again here")
        .label(first, "first written here")
        .help(help)
}
