//! The migration of records from format 1, where a missing field's default is not enough.

use serde_json::{Value, json};

/// A step had three flags for its progress, and its pins had no slots. As former pins they are the
/// first choice of slots that need a node, and its instances are then seated where they run.
pub(crate) fn step(mut step: Value) -> Value {
    let Some(fields) = step.as_object_mut().filter(|it| !it.contains_key("progress")) else {
        return step;
    };
    let mut take = |name| fields.remove(name).unwrap_or_default();
    let progress = match (take("leaving"), take("rolling"), take("halted")) {
        (Value::Bool(true), ..) => json!("leaving"),
        (_, rolling @ Value::Object(_), _) => json!({ "rolling": rolling }),
        (.., Value::Bool(true)) => json!("halted"),
        _ => json!("steady"),
    };
    let former_pins = take("pins");
    let new = [("progress", progress), ("former_pins", former_pins), ("pins", json!({}))];
    fields.extend(new.map(|(name, value)| (name.to_owned(), value)));
    step
}
