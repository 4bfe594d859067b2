//! Values that a chart makes anew each time it is rendered, such as passwords and certificates.

mod settle;
mod text;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::settle::{Lost, Settled};
use crate::hook::Role;
use crate::object::{Object, items};
use crate::remark::{Remark, Topic};

/// What a certificate says that does not change from one rendering to the next, and what does.
pub struct Certificate {
    /// Names the authority that signed it, or that it is.
    pub authority: Vec<u8>,
    /// The host names and addresses that it is good for.
    pub names: BTreeSet<String>,
}

/// Reads a certificate in PEM form. `None` for any other text.
pub type ReadCertificate = fn(&str) -> Option<Certificate>;

/// A field that is generated, wholly or in part.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Generated {
    /// A JSON pointer into the object's body.
    pointer: String,
    /// Whether the field is the base64 of the text that `spans` are in.
    encoded: bool,
    /// In order. A field that is no text has none.
    spans: Vec<Range<usize>>,
    /// What its certificates are good for in every rendering.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    names: BTreeSet<String>,
}

fn decode(text: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(text).ok()?).ok()
}

impl Generated {
    fn text(&self, body: &Value) -> Option<String> {
        let text = body.pointer(&self.pointer)?.as_str()?;
        if self.encoded { decode(text) } else { Some(text.to_owned()) }
    }

    fn is_ca_bundle(&self) -> bool {
        self.pointer.ends_with("/caBundle")
    }

    fn set(&self, body: &mut Value, value: Value) {
        if let Some(field) = body.pointer_mut(&self.pointer) {
            *field = value;
        }
    }

    pub(crate) fn fits(&self, body: &Value) -> bool {
        let text = self.text(body).unwrap_or_default();
        self.spans.iter().all(|span| text.get(span.clone()).is_some())
            && self.spans.is_sorted_by(|a, b| a.end <= b.start)
    }
}

impl Object {
    /// The body with one word for all that is generated, and so the same for every rendering.
    pub(crate) fn steady(&self) -> Cow<'_, Value> {
        const MASK: &str = "(generated)";
        let mut body = Cow::Borrowed(&self.body);
        for field in &self.generated {
            let names = Vec::from_iter(field.names.iter().map(String::as_str)).join(", ");
            let mask =
                if names.is_empty() { MASK.to_owned() } else { format!("(generated for {names})") };
            let masked = field.text(&self.body).map_or(mask.clone(), |text| {
                text::replace(&text, &field.spans, std::iter::repeat(&*mask))
            });
            field.set(body.to_mut(), masked.into());
        }
        body
    }

    /// With an empty text in each field that is generated.
    pub fn without_generated(&self) -> Self {
        let mut object = Self { generated: Vec::new(), ..self.clone() };
        self.generated.iter().for_each(|field| field.set(&mut object.body, "".into()));
        object
    }

    pub fn has_generated(&self) -> bool {
        !self.generated.is_empty()
    }
}

/// Marks what a second rendering of the same chart has otherwise, and warns of the differences that
/// are more than values.
pub fn mark_generated(
    objects: &mut [Object],
    again: &[Object],
    read: ReadCertificate,
) -> Vec<Remark> {
    let mut twins = HashMap::<_, VecDeque<_>>::new();
    again.iter().for_each(|it| twins.entry(&it.reference).or_default().push_back(&it.body));
    let renamed = objects.iter().filter(|it| !twins.contains_key(&it.reference));
    let renamed: Vec<String> = renamed.map(|it| it.reference.name.clone()).collect();
    let mut remarks = Vec::new();
    for object in objects {
        let is_secret = object.reference.is_secret();
        let mut search =
            Search { is_secret, read, renamed: &renamed, found: Vec::new(), flaw: None };
        let reference = object.reference.clone();
        match twins.get_mut(&reference).and_then(VecDeque::pop_front) {
            Some(twin) => search.compare("", &object.body, twin),
            None => search.flaw = Some("under another name each time, so every apply replaces it"),
        }
        object.generated = search.found;
        if let Some(flaw) = search.flaw.filter(|_| object.role() == Role::Lasting) {
            let help = "give the chart the value that it generates, in `values` or `set`";
            let message = format!("the chart makes {reference} {flaw}");
            remarks.push(Remark::new(Topic::Unsteady, message, help).at(object, ""));
        }
    }
    remarks
}

struct Search<'a> {
    is_secret: bool,
    read: ReadCertificate,
    /// Names that are generated. What refers to one must follow it, and cannot stay.
    renamed: &'a [String],
    found: Vec<Generated>,
    flaw: Option<&'static str>,
}

impl Search<'_> {
    fn compare(&mut self, pointer: &str, first: &Value, second: &Value) {
        let field = |encoded, spans| Generated {
            pointer: pointer.to_owned(),
            encoded,
            spans,
            names: BTreeSet::new(),
        };
        match (first, second) {
            _ if first == second => {}
            (Value::Object(a), Value::Object(b)) => {
                if a.len() != b.len() {
                    self.reshaped();
                }
                for (key, value) in a {
                    let piece = key.replace('~', "~0").replace('/', "~1");
                    self.compare(&format!("{pointer}/{piece}"), value, &second[key]);
                }
            }
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
                for (index, (a, b)) in a.iter().zip(b).enumerate() {
                    self.compare(&format!("{pointer}/{index}"), a, b);
                }
            }
            (Value::String(a), Value::String(_))
                if self.renamed.iter().any(|name| a.contains(name.as_str())) => {}
            (Value::String(a), Value::String(b)) => {
                let is_base64 = (self.is_secret && pointer.starts_with("/data/"))
                    || pointer.starts_with("/binaryData/")
                    || pointer.ends_with("/caBundle");
                let texts =
                    if is_base64 { decode(a).zip(decode(b)) } else { Some((a.clone(), b.clone())) };
                let Some((a, b)) = texts else {
                    return self.found.push(field(false, text::whole(a)));
                };
                let spans = text::differing(&a, &b).unwrap_or_else(|| {
                    if text::common_ends(&a, &b) != [0, 0] {
                        self.flaw = Some(
                            "with a text whose generated part cannot be told from the rest, so \
                             all of that text stays as it was installed",
                        );
                    }
                    text::whole(&a)
                });
                let names_in = |text: &str| -> BTreeSet<String> {
                    text::pems(text).filter_map(self.read).flat_map(|it| it.names).collect()
                };
                let names = &names_in(&a) & &names_in(&b);
                self.found.push(Generated { names, ..field(is_base64, spans) });
            }
            (Value::Number(_), Value::Number(_)) => self.found.push(field(false, Vec::new())),
            _ => self.reshaped(),
        }
    }

    fn reshaped(&mut self) {
        self.flaw = Some("with other fields each time, so every apply changes it");
    }
}

/// The field of `live` that a pointer into `body` means. Items that have names go by them.
fn follow<'a>(pointer: &str, mut body: &Value, mut live: &'a Value) -> Option<&'a Value> {
    for piece in pointer.split('/').skip(1) {
        let step = format!("/{piece}");
        let is_list = body.is_array();
        body = body.pointer(&step)?;
        live = match body.get("name").filter(|_| is_list) {
            Some(name) => items(live).iter().find(|item| item["name"] == *name)?,
            None => live.pointer(&step)?,
        };
    }
    Some(live)
}
