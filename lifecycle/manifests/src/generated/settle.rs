//! Puts the values that are installed in the place of those that a chart has generated anew.

use std::collections::{BTreeSet, HashMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use usher_model::text::list;

use super::{Generated, ReadCertificate, decode, follow, text};
use crate::bundle::Bundle;
use crate::hook::{Cleanup, Role};
use crate::object::{Object, hash};

/// On a workload with a generated checksum: a hash of the data that its pods were made for.
const MADE_FOR: &str = "usher/configuration";

pub struct Settled {
    /// It has the digest of the bundle that it was made from.
    pub bundle: Bundle,
    /// Each generated value in it, to be kept out of messages.
    pub values: Vec<String>,
}

/// Why the installed values cannot be kept.
#[derive(Debug, thiserror::Error)]
pub enum Lost {
    #[error(
        "{reference}: the chart generates a part of {pointer}, and the installed text is too different \
         to find that part in it; give the chart that value in `values` or `set`"
    )]
    Part { reference: String, pointer: String },
    #[error(
        "{reference}: the chart generates a certificate that would not match the \
         installed ones in {holders}, as their authority is made anew at each rendering. To renew them \
         all, delete {holders} and apply again; or give the chart its certificates in `values` or `set`"
    )]
    Authority { reference: String, holders: String },
}

/// The certificates of one authority, which work only together. They are all kept, or all renewed.
#[derive(Default)]
struct Family {
    /// Whether a Secret has one. If so, only Secrets decide whether they are kept.
    is_secret: bool,
    /// The objects that decide, and have one of an earlier rendering installed.
    holders: BTreeSet<String>,
}

/// A generated text, and for each of its spans what the object has there now.
struct Slot<'a> {
    index: usize,
    object: &'a Object,
    field: &'a Generated,
    text: String,
    exists: bool,
    installed: Vec<Option<String>>,
}

impl<'a> Slot<'a> {
    fn new(index: usize, object: &'a Object, field: &'a Generated, live: &Value) -> Option<Self> {
        let text = field.text(&object.body)?;
        // The API server keeps `stringData` as `data`.
        let key =
            field.pointer.strip_prefix("/stringData/").filter(|_| object.reference.is_secret());
        let stored = match key {
            Some(key) => live.pointer(&format!("/data/{key}")),
            None => follow(&field.pointer, &object.body, live),
        };
        let stored = stored.and_then(Value::as_str);
        let stored = stored.filter(|it| !(it.is_empty() && field.is_ca_bundle()));
        let is_encoded = field.encoded || key.is_some();
        let live = stored.and_then(|it| if is_encoded { decode(it) } else { Some(it.to_owned()) });
        let part =
            |at| Some(text::counterpart(&text, &field.spans, at, live.as_ref()?)?.to_owned());
        let installed = (0..field.spans.len()).map(part).collect();
        Some(Self { index, object, field, text, exists: stored.is_some(), installed })
    }

    /// Each new value, with the installed one.
    fn parts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let new = self.field.spans.iter().map(|span| &self.text[span.clone()]);
        new.zip(self.installed.iter().map(Option::as_deref))
    }
}

/// What the cluster has in the place of each value that was generated anew.
struct Installed<'a> {
    values: HashMap<&'a str, &'a str>,
    families: HashMap<Vec<u8>, Family>,
    read: ReadCertificate,
}

impl<'a> Installed<'a> {
    /// The slots of Secrets come first.
    fn new(slots: &[Slot<'_>], values: HashMap<&'a str, &'a str>, read: ReadCertificate) -> Self {
        let mut families = HashMap::<_, Family>::new();
        for slot in slots {
            let reference = &slot.object.reference;
            for (new, installed) in slot.parts() {
                let Some(certificate) = read(new) else { continue };
                // What is missing of the very rendering that is installed can be made from it again.
                let is_other = |it| read(it).is_none_or(|it| it.authority != certificate.authority);
                let is_held = installed.is_some_and(is_other);
                let family = families.entry(certificate.authority).or_default();
                family.is_secret |= reference.is_secret();
                if is_held && family.is_secret == reference.is_secret() {
                    family.holders.insert(reference.to_string());
                }
            }
        }
        Self { values, families, read }
    }

    /// `None` unless it is a certificate.
    fn holders(&self, new: &str) -> Option<&BTreeSet<String>> {
        Some(&self.families.get(&(self.read)(new)?.authority)?.holders)
    }

    fn kept(&self, slot: &Slot<'_>, (new, own): (&str, Option<&'a str>)) -> Option<&'a str> {
        // A `caBundle` follows the Secrets, whatever it has now.
        own.filter(|_| !slot.field.is_ca_bundle()).or(self.values.get(new).copied())
    }

    /// The first certificate of one object's slots that must fit installed ones, and cannot.
    fn misfit(&self, mut slots: impl Iterator<Item = &'a Slot<'a>> + Clone) -> Option<Lost> {
        let has_new_key = slots.clone().any(|slot| {
            slot.parts().any(|part| text::is_private_key(part.0) && self.kept(slot, part).is_none())
        });
        slots.find_map(|slot| {
            let holders = slot.parts().find_map(|part @ (new, own)| {
                let holders = self.holders(new).filter(|holders| !holders.is_empty())?;
                let wanted = (self.read)(new)?.names;
                let fits = self.kept(slot, part).is_some_and(|kept| {
                    let names = (self.read)(kept).map(|it| it.names).unwrap_or_default();
                    let lacks_a_name =
                        (&wanted & &slot.field.names).iter().any(|it| !names.contains(it));
                    // A copy from another object comes without its key.
                    !lacks_a_name && (own.is_some() || !has_new_key)
                });
                (!fits).then_some(holders)
            })?;
            let reference = slot.object.reference.to_string();
            Some(Lost::Authority { reference, holders: list(&Vec::from_iter(holders)) })
        })
    }

    fn choose(&self, slot: &'a Slot<'a>) -> Result<Vec<&'a str>, Lost> {
        let choose = |part @ (new, _)| match self.kept(slot, part) {
            _ if self.holders(new).is_some_and(BTreeSet::is_empty) => Ok(new),
            Some(kept) => Ok(kept),
            None if slot.exists => {
                let (reference, pointer) =
                    (slot.object.reference.to_string(), slot.field.pointer.clone());
                Err(Lost::Part { reference, pointer })
            }
            None => Ok(new),
        };
        slot.parts().map(choose).collect()
    }

    /// With new certificates and keys, and the installed passwords.
    fn choose_anew(&self, slot: &'a Slot<'a>) -> Vec<&'a str> {
        let choose =
            |part @ (new, _)| self.kept(slot, part).filter(|_| !text::is_pem(new)).unwrap_or(new);
        slot.parts().map(choose).collect()
    }
}

/// Whether it is a hook that is gone, or has ended, once it has done its work.
fn is_transient(object: &Object) -> bool {
    let runs_once = object.reference.is_job() || object.reference.group_and_kind() == ("", "Pod");
    matches!(object.role(), Role::Hook(hook) if runs_once || hook.on_success != Cleanup::Never)
}

impl Bundle {
    /// `live` has, for each object, what the cluster has of it, or null.
    pub fn settle(&self, live: &[Value], read: ReadCertificate) -> Result<Settled, Lost> {
        let mut bundle = Self { settled_from: Some(self.digest()), ..self.clone() };
        let mut slots = Vec::new();
        for (index, (object, live)) in self.objects.iter().zip(live).enumerate() {
            bundle.objects[index].generated.clear();
            for field in &object.generated {
                if let Some(slot) = Slot::new(index, object, field, live) {
                    slots.push(slot);
                } else if let Some(number) = follow(&field.pointer, &object.body, live) {
                    field.set(&mut bundle.objects[index].body, number.clone());
                }
            }
        }
        // One value may be in several objects, of which some are new. A Secret's word counts first.
        slots.sort_by_key(|slot| !slot.object.reference.is_secret());
        let mut known = HashMap::new();
        for (new, installed) in slots.iter().flat_map(Slot::parts) {
            if let Some(installed) = installed {
                known.entry(new).or_insert(installed);
            }
        }
        let installed = Installed::new(&slots, known, read);
        let mut values = Vec::new();
        for slot in &slots {
            let Slot { object, field, .. } = slot;
            let own = || slots.iter().filter(|other| other.index == slot.index);
            let chosen = match installed.misfit(own()) {
                None => installed.choose(slot)?,
                // It is made anew for each run, so its certificates need only fit each other.
                Some(_) if is_transient(object) => installed.choose_anew(slot),
                Some(lost) => return Err(lost),
            };
            let text = text::replace(&slot.text, &field.spans, chosen.iter().copied());
            let text = if field.encoded { STANDARD.encode(text) } else { text };
            field.set(&mut bundle.objects[slot.index].body, text.into());
            values.extend(chosen.into_iter().map(str::to_owned));
        }
        for slot in slots.iter().filter(|slot| is_checksum(slot)) {
            let now = configuration(&bundle.objects, slot.object);
            let before = &live[slot.index]["metadata"]["annotations"][MADE_FOR];
            let body = &mut bundle.objects[slot.index].body;
            if before.as_str().is_some_and(|before| before != now) {
                slot.field.set(body, now.as_str().into());
            }
            body["metadata"]["annotations"][MADE_FOR] = now.into();
        }
        Ok(Settled { bundle, values })
    }
}

/// A chart hashes its configuration into the pod template, so that pods restart when that changes.
fn is_checksum(slot: &Slot<'_>) -> bool {
    slot.field.pointer.contains("/template/metadata/annotations/")
        && slot
            .parts()
            .all(|(new, _)| new.len() >= 32 && new.bytes().all(|it| it.is_ascii_hexdigit()))
}

/// A hash of the data of the Secrets and ConfigMaps that a workload names.
fn configuration(objects: &[Object], workload: &Object) -> String {
    let (mut names, mut unread) = (HashSet::new(), vec![&workload.body["spec"]]);
    while let Some(value) = unread.pop() {
        names.extend(value.as_str());
        unread.extend(value.as_array().into_iter().flatten());
        unread.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
    }
    let used = objects.iter().filter(|it| {
        matches!(it.reference.group_and_kind(), ("", "Secret" | "ConfigMap"))
            && names.contains(it.reference.name.as_str())
    });
    hash(
        used.flat_map(|it| {
            ["data", "stringData", "binaryData"].map(|key| it.body[key].to_string())
        }),
    )
}
