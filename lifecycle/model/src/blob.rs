//! Bytes that the coordinator keeps for a plan, and does not look into.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use sha2::{Digest as _, Sha256};

use crate::textual::as_text;
use crate::time::Time;

/// The most bytes in one blob.
pub const LIMIT: usize = 16 << 20;

/// A blob is sent and stored in pieces of this size, well under the limits of gRPC and etcd.
pub const CHUNK: usize = 256 << 10;

/// The SHA-256 of a blob, which is its name. Written as 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

/// Works out a digest piece by piece.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn add(&mut self, piece: &[u8]) {
        self.0.update(piece);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const RULE: &str = "a digest is 64 hexadecimal digits";
        if text.len() != 64 || !text.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(RULE);
        }
        let mut bytes = [0; 32];
        for (byte, at) in bytes.iter_mut().zip((0..).step_by(2)) {
            *byte = u8::from_str_radix(&text[at..at + 2], 16).map_err(|_| RULE)?;
        }
        Ok(Self(bytes))
    }
}

as_text!(Digest);

/// How long an upload is kept for the apply that is to name it.
pub const UPLOAD_LIFE: Duration = Duration::from_secs(600);

/// The most bytes of uploads that wait for an apply.
pub const UPLOADS_LIMIT: usize = 256 << 20;

/// Which blobs a leader keeps though no plan names them. A new leader knows of none, so an apply that
/// finds its blobs gone uploads them again.
#[derive(Debug, Default)]
pub struct Uploads(BTreeMap<Digest, (Time, usize)>);

impl Uploads {
    /// Returns whether there is room for it.
    #[must_use]
    pub fn admit(&mut self, digest: Digest, bytes: usize, now: Time) -> bool {
        // A small one counts as a whole piece, which bounds their number too.
        let bytes = bytes.max(CHUNK);
        let others = self.0.iter().filter(|(other, _)| **other != digest);
        let fits = others.map(|(_, (_, bytes))| bytes).sum::<usize>() + bytes <= UPLOADS_LIMIT;
        if fits {
            self.0.insert(digest, (now + UPLOAD_LIFE, bytes));
        }
        fits
    }

    /// All that must stay, given what the plans name. An upload that they name lasts as long as that.
    pub fn kept(&mut self, mut named: BTreeSet<Digest>, now: Time) -> BTreeSet<Digest> {
        self.0.retain(|digest, (until, _)| now < *until && !named.contains(digest));
        named.extend(self.0.keys());
        named
    }

    /// An apply has named it.
    pub fn claim(&mut self, digest: &Digest) {
        self.0.remove(digest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_the_sha_256_and_reads_back() {
        let text = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(
            (Digest::of(b"abc").to_string(), text.parse()),
            (text.into(), Ok(Digest::of(b"abc")))
        );
        for bad in ["", &text[1..], &text.replace("ba", "+a"), &text.replace("ba", "é")] {
            assert!(bad.parse::<Digest>().is_err(), "{bad}");
        }
    }

    #[test]
    fn an_upload_is_kept_until_its_time_is_up_or_a_plan_has_had_it() {
        let (mut uploads, now) = (Uploads::default(), Time::default());
        let [idle, named] = [b"a", b"b"].map(|it| Digest::of(it));
        assert!(uploads.admit(idle, 1, now) && uploads.admit(named, 1, now));
        assert_eq!(uploads.kept([named].into(), now), [idle, named].into());
        assert_eq!(uploads.kept([].into(), now), [idle].into());
        assert_eq!(uploads.kept([].into(), now + UPLOAD_LIFE), [].into());
    }

    #[test]
    fn uploads_that_no_apply_follows_are_bounded() {
        let (mut uploads, now) = (Uploads::default(), Time::default());
        let admitted = (0..=u8::MAX).filter(|it| uploads.admit(Digest([*it; 32]), LIMIT, now));
        assert_eq!(admitted.count(), UPLOADS_LIMIT / LIMIT);
        assert!(uploads.admit(Digest([0; 32]), LIMIT, now));
    }
}
