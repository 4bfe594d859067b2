//! The plan language as a JSON Schema, for editors.

use serde_json::{Map, Value, json};
use usher_model::keys::{Section, Shape};

use crate::language;

/// Draft 7, which editors know best. It describes keys and the forms of values; only
/// [`check`](crate::check) knows how steps fit together.
pub fn schema() -> Value {
    let mut schema = section(&language::PLAN);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("usher plan");
    schema["definitions"] = json!({
        // An editor's parser gives `1.10` and `no` a type. usher takes them as typed.
        "text": {"type": ["string", "number", "boolean"]},
        "variable": {"type": "string", "pattern": r"\$\{\{.*\}\}"},
    });
    schema
}

fn section(section: &Section) -> Value {
    let mut properties = Map::new();
    for key in section.keys() {
        let mut forms = forms(key.shape);
        if !key.is_required() {
            forms.push(json!({"type": "null"}));
        }
        properties.insert(key.name.to_owned(), json!({"description": key.help(), "anyOf": forms}));
    }
    let required: Vec<&str> =
        section.keys().filter(|key| key.is_required()).map(|key| key.name).collect();
    json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "patternProperties": {"^x-": {}, "^<<$": {}},
        "additionalProperties": false,
    })
}

fn forms(shape: Shape) -> Vec<Value> {
    let text = || json!({"$ref": "#/definitions/text"});
    let or_variable = |mut forms: Vec<Value>| {
        forms.push(json!({"$ref": "#/definitions/variable"}));
        forms
    };
    let or_list = |mut forms: Vec<Value>| {
        forms.push(json!({"type": "array", "items": {"anyOf": forms}}));
        forms
    };
    let matching = |pattern: &str| json!({"type": "string", "pattern": pattern});
    let count = || vec![json!({"type": "integer", "minimum": 0}), matching("^[0-9]+$")];
    match shape {
        Shape::Text | Shape::Line | Shape::Checked(_) | Shape::Path | Shape::Signal => vec![text()],
        Shape::Texts | Shape::Command | Shape::StepCommand => or_list(vec![text()]),
        Shape::Flag => or_variable(vec![
            json!({"enum": [true, false, "true", "false", "yes", "no", "on", "off"]}),
        ]),
        Shape::Count(..) => or_variable(count()),
        Shape::CountOr(word) => or_variable([count(), vec![json!({"const": word})]].concat()),
        Shape::Amount => or_variable([count(), vec![matching("^[0-9]+ ?%$")]].concat()),
        Shape::Duration | Shape::PositiveDuration => {
            or_variable(vec![matching(r"^([0-9.]+ *[a-zA-Zµ]+ *)+$"), json!({"enum": [0, "0"]})])
        }
        Shape::Word(words) => or_variable(vec![json!({"enum": words})]),
        Shape::Section(inner) => vec![section(inner)],
        Shape::Abridged(inner) => {
            let first = inner.keys().take(1).flat_map(|key| forms(key.shape));
            first.chain([section(inner)]).collect()
        }
        Shape::List(inner) => or_list(forms(*inner)),
        Shape::Stages => or_list(vec![text(), section(&language::STAGE)]),
        Shape::Named(inner) => {
            let mut values = forms(*inner);
            if matches!(inner, Shape::Text) {
                values.push(json!({"type": "null"}));
            }
            vec![json!({
                "type": "object",
                "patternProperties": {"^x-": {}, "^<<$": {}},
                "additionalProperties": {"anyOf": values},
            })]
        }
    }
}
