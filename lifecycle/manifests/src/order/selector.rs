//! Label selectors.

use serde_json::Value;

use crate::object::items;

/// The entries of a mapping of labels.
pub(super) fn pairs(labels: &Value) -> impl Iterator<Item = (&str, &str)> {
    let entries = labels.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
}

/// Whether an object whose labels `label` looks up is selected. No selector selects all.
pub(super) fn selects<'a>(selector: &Value, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    let holds = |expression: &Value| {
        let value = expression["key"].as_str().and_then(&label);
        let listed =
            value.is_some_and(|value| items(&expression["values"]).iter().any(|it| it == value));
        match expression["operator"].as_str() {
            Some("In") => listed,
            Some("NotIn") => !listed,
            Some("Exists") => value.is_some(),
            Some("DoesNotExist") => value.is_none(),
            _ => false,
        }
    };
    pairs(&selector["matchLabels"]).all(|(key, value)| label(key) == Some(value))
        && items(&selector["matchExpressions"]).iter().all(holds)
}

/// The labels that it looks at.
pub(super) fn keys(selector: &Value) -> impl Iterator<Item = &str> {
    let expressions = items(&selector["matchExpressions"]).iter();
    pairs(&selector["matchLabels"])
        .map(|(key, _)| key)
        .chain(expressions.filter_map(|it| it["key"].as_str()))
}
