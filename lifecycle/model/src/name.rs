//! The text of a name, in a form that is quick to compare: most of a leader's work is looking names up.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

const HEAD: usize = 16;

/// ASCII with no NUL, so that it sorts as its text does.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Name {
    /// Its first bytes, padded with zeros.
    head: [u8; HEAD],
    /// All of it, if it is longer.
    whole: Option<Arc<String>>,
}

impl Name {
    pub fn new(text: &str) -> Self {
        let (mut head, length) = ([0; HEAD], text.len().min(HEAD));
        head[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self { head, whole: (text.len() > HEAD).then(|| Arc::new(text.to_owned())) }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        let padding = u128::from_be_bytes(self.head).trailing_zeros() as usize / 8;
        match &self.whole {
            Some(whole) => whole,
            None => str::from_utf8(&self.head[..HEAD - padding]).expect("it was made from a str"),
        }
    }
}

impl Hash for Name {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(u128::from_ne_bytes(self.head));
        self.whole.iter().for_each(|whole| whole.hash(hasher));
    }
}

impl Ord for Name {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let heads = u128::from_be_bytes(self.head).cmp(&u128::from_be_bytes(other.head));
        heads.then_with(|| self.whole.cmp(&other.whole))
    }
}

impl PartialOrd for Name {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_any_length_read_back_and_sort_as_their_text() {
        let stems = [0, 1, 14, 15, 16, 17, 40].map(|length| "n".repeat(length));
        let texts =
            stems.iter().flat_map(|stem| ["", "-", "0", "z"].map(|it| format!("{stem}{it}")));
        let texts: Vec<String> = texts.collect();
        for a in &texts {
            assert_eq!(Name::new(a).as_str(), a);
            texts.iter().for_each(|b| assert_eq!(Name::new(a).cmp(&Name::new(b)), a.cmp(b)));
        }
    }
}
