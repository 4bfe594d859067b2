//! W3C trace context, and spans as values.

use std::fmt;
use std::str::FromStr;

use crate::time::WallTime;

/// A span's place in a trace. Written and read as a `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trace {
    pub trace_id: u128,
    pub span_id: u64,
    pub sampled: bool,
}

impl Trace {
    /// The same `key` always gives the same child, so a new leader ends the spans that the old one began.
    pub fn child(self, key: &str) -> Self {
        let fnv = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let bytes = self.span_id.to_be_bytes().into_iter().chain(key.bytes());
        Self { span_id: bytes.fold(0xcbf2_9ce4_8422_2325, fnv).max(1), ..self }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, u8::from(self.sampled))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a W3C traceparent")]
pub struct BadTraceparent;

impl FromStr for Trace {
    type Err = BadTraceparent;

    fn from_str(text: &str) -> Result<Self, BadTraceparent> {
        let mut fields = text.split('-');
        let mut hex = |digits: usize| {
            let field = fields.next().filter(|field| field.len() == digits);
            field.and_then(|field| u128::from_str_radix(field, 16).ok()).ok_or(BadTraceparent)
        };
        let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)?);
        if version == 0xff || trace_id == 0 || span_id == 0 {
            return Err(BadTraceparent);
        }
        Ok(Self { trace_id, span_id, sampled: flags & 1 == 1 })
    }
}

crate::textual::as_text!(Trace);

/// A span that has ended, for a driver to export. It never holds `env` values or commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub context: Trace,
    /// `None` at the root of a trace.
    pub parent: Option<u64>,
    pub name: String,
    pub start: WallTime,
    pub end: WallTime,
    pub attributes: Vec<(&'static str, String)>,
    pub error: Option<String>,
}
