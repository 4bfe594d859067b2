//! Builds JSON values from the parser's events, within limits.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, StrInput};

use super::{DEPTH, Document, Fault, scalar};

/// The memory that the anchors and aliases of one file may take.
const COPIED_BYTES: usize = 64 << 20;

pub(super) fn documents(
    text: &str,
    take: &mut dyn FnMut(Document) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut text = Cow::Borrowed(text);
    // Files that were joined keep their byte order marks.
    if text.contains("\n\u{feff}") {
        text = text.replace("\n\u{feff}", "\n").into();
    }
    // kubectl ends the last line, which shows in a block scalar.
    if !text.ends_with('\n') {
        text.to_mut().push('\n');
    }
    let mut options = Options::default();
    options.set_emit_comments(false);
    let mut loader = Loader {
        parser: Parser::new_from_str_with_options(&text, options),
        anchors: HashMap::new(),
        copied: 0,
        item_lines: Vec::new(),
    };
    loop {
        let (event, line) = loader.next()?;
        if matches!(event, Event::StreamEnd { .. }) {
            return Ok(());
        }
        if event.is_node() {
            let value = loader.node(&event, line, 0, false)?;
            loader.anchors.clear();
            take(Document { value, line, item_lines: std::mem::take(&mut loader.item_lines) })?;
        }
    }
}

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Value>,
    copied: usize,
    item_lines: Vec<usize>,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Fault> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => {
                Err((error.marker().line(), format!("this is not valid YAML: {}", error.info())))
            }
            None => Err((1, "the file ends too early".to_owned())),
        }
    }

    /// The value that `event` begins. `is_items` says that it is the `items` of its document.
    fn node(
        &mut self,
        event: &Event<'a>,
        line: usize,
        depth: usize,
        is_items: bool,
    ) -> Result<Value, Fault> {
        if depth > DEPTH {
            return Err(too_deep(line));
        }
        if let Some(id) = event.alias_id() {
            let problem = "this alias has no anchor before it in its document";
            let value = self.anchors.get(&id).ok_or_else(|| (line, problem.to_owned()))?;
            return copy(value, depth, line, &mut self.copied);
        }
        let value = match event {
            Event::MappingStart { .. } => self.mapping(depth)?,
            Event::SequenceStart { .. } => self.sequence(depth, is_items)?,
            _ => typed(event).map_err(|problem| (line, problem.to_owned()))?,
        };
        if let Some(id) = event.anchor_id() {
            self.anchors.insert(id, copy(&value, depth, line, &mut self.copied)?);
        }
        Ok(value)
    }

    fn sequence(&mut self, depth: usize, is_items: bool) -> Result<Value, Fault> {
        let mut items = Vec::new();
        loop {
            let (event, line) = self.next()?;
            if !event.is_node() {
                return Ok(Value::Array(items));
            }
            self.item_lines.extend(is_items.then_some(line));
            items.push(self.node(&event, line, depth + 1, false)?);
        }
    }

    /// For kubectl the last of two equal keys wins, also where one comes from a merge.
    fn mapping(&mut self, depth: usize) -> Result<Value, Fault> {
        let mut map = Map::new();
        loop {
            let (event, line) = self.next()?;
            if !event.is_node() {
                return Ok(Value::Object(map));
            }
            let merges =
                event.scalar().is_some_and(|(text, style)| text == "<<" && style.is_plain());
            let key = scalar::key(self.node(&event, line, depth + 1, false)?).ok_or_else(|| {
                let problem = "a key here is not text; if the file is a template, render it first";
                (line, problem.to_owned())
            })?;
            let (event, line) = self.next()?;
            let value = self.node(&event, line, depth + 1, depth == 0 && key == "items")?;
            if !merges {
                map.insert(key, value);
                continue;
            }
            let sources = if let Value::Array(items) = value { items } else { vec![value] };
            for source in sources.into_iter().rev() {
                let Value::Object(entries) = source else {
                    return Err((line, "`<<` takes a mapping, or a list of mappings".to_owned()));
                };
                map.extend(entries);
            }
        }
    }
}

fn typed(event: &Event<'_>) -> Result<Value, &'static str> {
    let Some((text, style)) = event.scalar() else { return Ok(Value::Null) };
    let resolved = || scalar::resolve(text).ok_or("JSON has no such number; put it in quotes");
    match event.tag() {
        None if style.is_omitted() => Ok(Value::Null),
        None if style.is_plain() => resolved(),
        Some(tag) if tag.suffix() == "binary" && tag.handle() == "tag:yaml.org,2002:" => {
            let packed: String = text.split_whitespace().collect();
            let bytes =
                BASE64_STANDARD.decode(packed).map_err(|_| "this `!!binary` is not base64")?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        Some(tag) if matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null")) => {
            Some(resolved()?).filter(|it| !it.is_string()).ok_or("this value does not fit its tag")
        }
        _ => Ok(text.into()),
    }
}

fn too_deep(line: usize) -> Fault {
    (line, format!("this is nested deeper than the limit of {DEPTH} levels"))
}

fn copy(value: &Value, depth: usize, line: usize, copied: &mut usize) -> Result<Value, Fault> {
    *copied += weight(value, depth).ok_or_else(|| too_deep(line))?;
    if *copied > COPIED_BYTES {
        let limit = COPIED_BYTES >> 20;
        return Err((
            line,
            format!("with its aliases written out, the file is over the limit of {limit} MiB"),
        ));
    }
    Ok(value.clone())
}

/// Roughly its bytes in memory. `None` if it would be nested too deeply.
fn weight(value: &Value, depth: usize) -> Option<usize> {
    let inside: usize = match value {
        _ if depth > DEPTH => return None,
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|it| weight(it, depth + 1)).sum::<Option<_>>()?,
        Value::Object(map) => map
            .iter()
            .map(|(key, it)| Some(size_of::<String>() + key.len() + weight(it, depth + 1)?))
            .sum::<Option<_>>()?,
        _ => 0,
    };
    Some(size_of::<Value>() + inside)
}
