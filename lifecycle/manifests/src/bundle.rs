//! All that one step applies, in the form in which a revision keeps it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::{Deserialize, Serialize};

use crate::kinds::Kinds;
use crate::object::{Object, Place, hash};
use crate::schedule::After;

const MAGIC: &[u8] = b"usher-bundle";
/// Raised by a change that an older usher would misread.
const FORMAT: u8 = 1;
/// LZ4 cannot compress further, so a size beyond this is damage and is not allocated.
const RATIO: usize = 256;

/// A step's objects, and which of them wait for which.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub(crate) namespace: Option<String>,
    /// As written.
    pub(crate) objects: Vec<Object>,
    /// For each object, those of its own wave that it waits for. They form no cycle.
    pub(crate) after: Vec<Vec<After>>,
    /// Objects that a later one of the same name replaced and differs from, with the place of each.
    #[serde(skip)]
    pub(crate) replaced: Vec<(usize, Place)>,
    /// The digest from before installed values took the place of generated ones.
    #[serde(skip)]
    pub(crate) settled_from: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BundleError {
    #[error("the stored manifests are damaged; apply the plan again")]
    Damaged,
    #[error("the stored manifests are in format {0}, which needs a newer usher")]
    Newer(u8),
}

impl Bundle {
    /// `namespace` is the step's. Of an object that is written twice the last counts, as it does
    /// for kubectl. Nothing waits until [`infer`](crate::infer) or [`Self::ordered`] says so.
    pub fn new(objects: Vec<Object>, namespace: Option<String>) -> Self {
        let kinds = Kinds::new(&objects);
        let mut seen = HashMap::new();
        let mut slots = Vec::new();
        for object in &objects {
            // Charts have hooks with the name of a lasting object, or of another event's hook.
            let events = object.events();
            let next = seen.len();
            slots.push(
                match seen.entry((kinds.identity(&object.reference, namespace.as_deref()), events))
                {
                    Entry::Occupied(slot) => *slot.get(),
                    Entry::Vacant(slot) => *slot.insert(next),
                },
            );
        }
        let (mut unique, mut replaced) = (Vec::<Object>::new(), Vec::new());
        for (object, slot) in objects.into_iter().zip(slots) {
            match unique.get_mut(slot) {
                Some(earlier) if earlier.body == object.body => {}
                Some(earlier) => replaced.push((slot, std::mem::replace(earlier, object).place)),
                None => unique.push(object),
            }
        }
        Self {
            namespace,
            after: vec![Vec::new(); unique.len()],
            objects: unique,
            replaced,
            settled_from: None,
        }
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// Of the objects alone: comments, layout, the names of files and generated values do not count.
    /// Stored plans hold it, so another formula would make an upgrade of usher apply every step again.
    pub fn digest(&self) -> String {
        if let Some(digest) = &self.settled_from {
            return digest.clone();
        }
        let mut objects: Vec<&Object> = self.objects.iter().collect();
        objects.sort_by_key(|object| object.reference.phase());
        hash(objects.iter().map(|object| object.steady().to_string()))
    }

    /// The same bundle always gives the same bytes.
    pub fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("a bundle has only text as keys");
        let size = (json.len() as u64).to_le_bytes();
        [MAGIC, &[FORMAT], &size, &lz4_flex::compress(&json)].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BundleError> {
        let header = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first);
        let (&format, rest) = header.ok_or(BundleError::Damaged)?;
        if format > FORMAT {
            return Err(BundleError::Newer(format));
        }
        let unpack = || {
            let (size, packed) = rest.split_first_chunk::<8>()?;
            let size = usize::try_from(u64::from_le_bytes(*size)).ok()?;
            let size = Some(size).filter(|size| size / RATIO <= packed.len())?;
            serde_json::from_slice::<Self>(&lz4_flex::decompress(packed, size).ok()?).ok()
        };
        unpack().filter(Self::is_sound).ok_or(BundleError::Damaged)
    }

    fn is_sound(&self) -> bool {
        self.after.len() == self.objects.len()
            && self.objects.iter().all(|it| it.generated.iter().all(|field| field.fits(&it.body)))
            && self.after.iter().flatten().all(|after| after.object < self.objects.len())
    }
}
