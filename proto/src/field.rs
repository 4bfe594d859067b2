//! Reading and writing single fields. Each reader takes the field's name, for its error.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

pub use pbjson_types::{Duration as WireDuration, Empty, Timestamp};
use usher_model::spec::Ports;
use usher_model::time::WallTime;

/// The range of `google.protobuf.Duration`: 10,000 years, which no clock overflows by adding.
const MOST_SECONDS: u64 = 315_576_000_000;

/// A message from a peer that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: &'static str,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: &'static str, problem: impl Display) -> Self {
        Self { field, problem: problem.to_string() }
    }

    pub fn missing(field: &'static str) -> Self {
        Self::new(field, "missing, or of a kind that this version of usher does not know")
    }
}

impl From<Invalid> for tonic::Status {
    fn from(invalid: Invalid) -> Self {
        Self::invalid_argument(invalid.to_string())
    }
}

/// A name, id or address.
pub fn parse<T: FromStr<Err: Display>>(field: &'static str, text: &str) -> Result<T, Invalid> {
    text.parse().map_err(|error| Invalid::new(field, error))
}

/// Like [`parse`], with the empty string for none.
pub fn parse_optional<T: FromStr<Err: Display>>(
    field: &'static str,
    text: &str,
) -> Result<Option<T>, Invalid> {
    (!text.is_empty()).then(|| parse(field, text)).transpose()
}

pub fn parse_each<T: FromStr<Err: Display>>(
    field: &'static str,
    texts: &[String],
) -> Result<Vec<T>, Invalid> {
    texts.iter().map(|text| parse(field, text)).collect()
}

/// The inverse of [`parse_optional`].
pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A message that must be there.
pub fn required<M, T: TryFrom<M, Error = Invalid>>(
    field: &'static str,
    message: Option<M>,
) -> Result<T, Invalid> {
    message.ok_or_else(|| Invalid::missing(field))?.try_into()
}

pub fn optional<M, T: TryFrom<M, Error = Invalid>>(
    message: Option<M>,
) -> Result<Option<T>, Invalid> {
    message.map(T::try_from).transpose()
}

pub fn each<M, T: TryFrom<M, Error = Invalid>>(messages: Vec<M>) -> Result<Vec<T>, Invalid> {
    messages.into_iter().map(T::try_from).collect()
}

/// The inverse of [`each`].
pub fn all<T: Into<M>, M>(values: impl IntoIterator<Item = T>) -> Vec<M> {
    values.into_iter().map(Into::into).collect()
}

pub fn duration(field: &'static str, wire: Option<WireDuration>) -> Result<Duration, Invalid> {
    let wire = wire.ok_or_else(|| Invalid::missing(field))?;
    match (u64::try_from(wire.seconds), u32::try_from(wire.nanos)) {
        (Ok(seconds @ ..=MOST_SECONDS), Ok(nanos @ ..1_000_000_000)) => {
            Ok(Duration::new(seconds, nanos))
        }
        _ => Err(Invalid::new(field, "negative, or out of range")),
    }
}

/// The inverse of [`duration`].
pub fn wire_duration(duration: Duration) -> Option<WireDuration> {
    Some(duration.min(Duration::from_secs(MOST_SECONDS)).into())
}

/// A time is only ever shown, so one out of range is clamped and not refused.
pub fn wall_time(wire: Timestamp) -> WallTime {
    let seconds = u64::try_from(wire.seconds).unwrap_or(0);
    let micros = u64::try_from(wire.nanos / 1000).unwrap_or(0);
    WallTime(seconds.saturating_mul(1_000_000).saturating_add(micros))
}

/// The inverse of [`wall_time`].
pub fn timestamp(time: WallTime) -> Option<Timestamp> {
    let (seconds, micros) = (time.0 / 1_000_000, time.0 % 1_000_000);
    Some(Timestamp { seconds: seconds as i64, nanos: micros as i32 * 1000 })
}

pub fn ports(wire: BTreeMap<String, u32>) -> Result<Ports, Invalid> {
    wire.into_iter().map(|(name, number)| Ok((name, port(number)?))).collect()
}

/// The inverse of [`ports`].
pub fn wire_ports(ports: Ports) -> BTreeMap<String, u32> {
    ports.into_iter().map(|(name, number)| (name, number.into())).collect()
}

pub(crate) fn port(number: u32) -> Result<u16, Invalid> {
    match u16::try_from(number) {
        Ok(port @ 1..) => Ok(port),
        _ => Err(Invalid::new("ports", format_args!("{number} is not a port"))),
    }
}
