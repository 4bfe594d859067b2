//! Changes values in a file's text. Each change in place is parsed again and compared with what was
//! meant, as it may also reach whatever shares the value through an anchor.

use std::rc::Rc;

use usher_model::text::printable_json;

use super::{Content, Entry, Node, load};
use crate::report::{Finding, Span};

/// Each change in place parses the whole file, so there are no more than this, on no more bytes in all.
const CHANGES_IN_PLACE: usize = 100;
const BYTES_IN_PLACE: usize = 16 << 20;

/// Each change is the keys that lead to a value, and that value. The rest of the text is kept where it
/// can be. Otherwise the file is written afresh, with no comments and with its aliases written out.
pub(crate) fn set(text: &str, changes: &[(Vec<&str>, String)]) -> Result<String, Finding> {
    let mut meant = load(text)?;
    let few = changes.len() <= CHANGES_IN_PLACE && changes.len() * text.len() <= BYTES_IN_PLACE;
    let mut kept = few.then(|| (text.to_owned(), Rc::clone(&meant)));
    for (path, value) in changes {
        put(&mut meant, path, value);
        kept = kept.and_then(|(text, root)| {
            attempts(&text, &root, path, value).into_iter().find_map(|text| {
                let root = load(&text).ok().filter(|root| is_same(root, &meant))?;
                Some((text, root))
            })
        });
    }
    Ok(kept.map_or_else(|| written(&meant), |(text, _)| text))
}

fn put(node: &mut Rc<Node>, path: &[&str], value: &str) {
    let content = &mut Rc::make_mut(node).content;
    let Some((key, rest)) = path.split_first() else {
        *content = Content::Text { text: value.to_owned(), bare: is_number(value) };
        return;
    };
    let mut entries = match std::mem::replace(content, Content::Empty) {
        Content::Map(entries) => entries,
        Content::Empty | Content::Text { .. } | Content::List(_) => Vec::new(),
    };
    let at = entries.iter().position(|entry| &*entry.key == *key).unwrap_or_else(|| {
        let value =
            Rc::new(Node { span: Span::default(), anchored: false, content: Content::Empty });
        entries.push(Entry { key: (*key).into(), key_span: Span::default(), value });
        entries.len() - 1
    });
    put(&mut entries[at].value, rest, value);
    *content = Content::Map(entries);
}

/// Texts of which one may have the change.
fn attempts(text: &str, node: &Node, path: &[&str], value: &str) -> Vec<String> {
    let Some((key, rest)) = path.split_first() else { return Vec::new() };
    let entry = node.entries().iter().find(|entry| &*entry.key == *key);
    if let Some(entry) = entry.filter(|it| !rest.is_empty() && !it.value.entries().is_empty()) {
        return attempts(text, &entry.value, rest, value);
    }
    let value = if is_number(value) { value.to_owned() } else { quoted(value) };
    let value = rest.iter().rfold(value, |value, key| format!("{{{}: {value}}}", as_key(key)));
    let splice = |start: usize, end: usize, new: &str| {
        Some([text.get(..start)?, new, text.get(end..)?].concat())
    };
    let mut texts = Vec::new();
    if let Some(Entry { key_span, value: old, .. }) = entry {
        let colon = text.get(key_span.end..).and_then(|rest| rest.find(':'));
        texts.extend(match old.content {
            Content::Empty => colon
                .map(|colon| key_span.end + colon + 1)
                .and_then(|at| splice(at, at, &format!(" {value}"))),
            Content::Text { .. } | Content::List(_) | Content::Map(_) => {
                splice(old.span.start, old.span.end, &value)
            }
        });
    }
    // A new entry goes before the mapping's second key, so that a plan's `name` stays on top.
    for next in node.entries().iter().take(2).rev() {
        let at = next.key_span.start;
        let line = text.get(..at).and_then(|before| before.rsplit('\n').next()).unwrap_or_default();
        for separator in [format!("\n{}", " ".repeat(line.chars().count())), ", ".to_owned()] {
            texts.extend(splice(at, at, &format!("{}: {value}{separator}", as_key(key))));
        }
    }
    texts
}

fn is_same(a: &Node, b: &Node) -> bool {
    fn sorted(entries: &[Entry]) -> Vec<&Entry> {
        let mut entries: Vec<&Entry> = entries.iter().collect();
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        entries
    }
    match (&a.content, &b.content) {
        (Content::Empty, Content::Empty) => true,
        (Content::Text { text: a, .. }, Content::Text { text: b, .. }) => a == b,
        (Content::List(a), Content::List(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Content::Map(a), Content::Map(b)) => {
            let mut pairs = sorted(a).into_iter().zip(sorted(b));
            a.len() == b.len() && pairs.all(|(a, b)| a.key == b.key && is_same(&a.value, &b.value))
        }
        _ => false,
    }
}

fn written(root: &Node) -> String {
    let mut text = String::new();
    write(root, 0, &mut text);
    format!("{}\n", text.trim_start())
}

/// What follows a key's colon or an item's dash.
fn write(node: &Node, depth: usize, out: &mut String) {
    let mut child = |lead: &str, node: &Node| {
        out.extend(["\n", "  ".repeat(depth).as_str(), lead]);
        write(node, depth + 1, out);
    };
    match &node.content {
        Content::Empty => {}
        Content::List(items) if items.is_empty() => out.push_str(" []"),
        Content::Map(entries) if entries.is_empty() => out.push_str(" {}"),
        Content::List(items) => items.iter().for_each(|item| child("-", item)),
        Content::Map(entries) => {
            entries.iter().for_each(|it| child(&format!("{}:", as_key(&it.key)), &it.value));
        }
        Content::Text { text, bare } => {
            let plain = *bare && !text.contains('\n') && !text.ends_with(['-', '?', ':']);
            out.extend([" ".to_owned(), if plain { text.clone() } else { quoted(text) }]);
        }
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn as_key(key: &str) -> String {
    let plain = key.starts_with(|c: char| c.is_ascii_alphanumeric())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if plain { key.to_owned() } else { quoted(key) }
}

/// A string of JSON is one of YAML.
fn quoted(text: &str) -> String {
    printable_json(&serde_json::Value::from(text).to_string()).into_owned()
}
