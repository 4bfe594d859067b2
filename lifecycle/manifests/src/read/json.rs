//! JSON files, in which objects may follow one another with no separator.

use serde_json::{Deserializer, Value};

use super::{DEPTH, Document, scalar};

/// `None` for what is not JSON. That may be YAML with braces, and else its parser says why not.
pub(super) fn documents(text: &str) -> Option<Vec<Document>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = Deserializer::from_str(text).into_iter::<Value>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        let Some(value) = stream.next() else { return Some(documents) };
        let mut value = value.ok()?;
        tidy(&mut value, 0)?;
        line += text[counted..start].matches('\n').count();
        counted = start;
        documents.push(Document { value, line, item_lines: Vec::new() });
    }
}

/// Makes `1.0` the `1` that kubectl sends. `None` if the value is nested too deeply.
fn tidy(value: &mut Value, depth: usize) -> Option<()> {
    match value {
        _ if depth > DEPTH => None,
        Value::Array(items) => items.iter_mut().try_for_each(|item| tidy(item, depth + 1)),
        Value::Object(map) => map.values_mut().try_for_each(|item| tidy(item, depth + 1)),
        Value::Number(number) if number.is_f64() => {
            *value = scalar::number(number.as_f64()?);
            Some(())
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => Some(()),
    }
}
