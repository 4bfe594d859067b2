//! From a file's text to objects, as kubectl reads them.

mod header;
mod json;
mod scalar;
#[allow(clippy::wildcard_enum_match_arm, reason = "the parser's enums are open, and not usher's")]
mod yaml;

use std::sync::Arc;

use serde_json::Value;

use crate::object::{Object, Place};

/// The most that one step takes. The inventory, a ConfigMap of at most 1 MiB, must hold the old
/// objects and the new.
pub const OBJECTS: usize = 2_500;
/// JSON is read to a depth of 128, and a bundle adds a few levels to its objects.
const DEPTH: usize = 120;

/// What is wrong with a manifest.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct Invalid {
    pub place: Place,
    pub problem: String,
}

struct Document {
    value: Value,
    line: usize,
    /// The line of each of its `items`, where that is known.
    item_lines: Vec<usize>,
}

/// A line, and what is wrong there.
type Fault = (usize, String);

/// Adds the objects of one file to those of its step. `text` has line feeds alone as line ends.
pub fn parse(file: &str, text: &str, objects: &mut Vec<Object>) -> Result<(), Invalid> {
    let file: Arc<str> = file.into();
    let mut take = |document| add(&file, document, objects);
    let outcome = match json::documents(text) {
        Some(documents) => documents.into_iter().try_for_each(take),
        None => yaml::documents(text, &mut take),
    };
    outcome.map_err(|(line, problem)| Invalid { place: Place { file, line }, problem })
}

fn add(file: &Arc<str>, document: Document, objects: &mut Vec<Object>) -> Result<(), Fault> {
    let Document { value: mut body, line, item_lines } = document;
    if body.is_null() {
        return Ok(());
    }
    if let Some(items) = list_items(&mut body) {
        let lines = item_lines.into_iter().chain(std::iter::repeat(line));
        return items.into_iter().zip(lines).try_for_each(|(value, line)| {
            add(file, Document { value, line, item_lines: Vec::new() }, objects)
        });
    }
    if objects.len() == OBJECTS {
        let problem = format!("one step takes at most {OBJECTS} objects; split them among several");
        return Err((line, problem));
    }
    let reference = header::settle(&mut body, objects).map_err(|problem| (line, problem))?;
    objects.push(Object {
        reference,
        place: Place { file: Arc::clone(file), line },
        body,
        generated: Vec::new(),
    });
    Ok(())
}

/// The items of a typed list, such as a `ConfigMapList`, may leave their kind to it.
fn list_items(body: &mut Value) -> Option<Vec<Value>> {
    let kind = body["kind"].as_str()?;
    // kubectl takes whatever has `items` for a list, and so cannot apply a custom resource that has.
    if !kind.ends_with("List") && body["metadata"]["name"].is_string() {
        return None;
    }
    let kind = Value::from(kind.strip_suffix("List").unwrap_or(kind));
    let version = body["apiVersion"].clone();
    let items = body.get_mut("items").filter(|items| items.is_array() || items.is_null())?;
    let mut items = items.as_array_mut().map(std::mem::take).unwrap_or_default();
    for item in items.iter_mut().filter_map(Value::as_object_mut) {
        if kind != "" && !item.contains_key("kind") && !item.contains_key("apiVersion") {
            item.insert("kind".to_owned(), kind.clone());
            item.insert("apiVersion".to_owned(), version.clone());
        }
    }
    Some(items)
}
