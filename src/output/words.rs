//! Values as people read them.

use std::time::{Duration, SystemTime};

use console::Style;
use usher_model::text::printable;
use usher_model::time::WallTime;
use usher_proto::field::{self, Timestamp, WireDuration};

/// Someone else's text, on one line and with nothing that a terminal would obey.
pub fn safe(text: &str) -> String {
    printable(text.trim_end()).replace(['\n', '\t'], " ")
}

/// A state, coloured by how much attention it needs.
pub fn state(word: &str) -> String {
    tone(word).apply_to(safe(word)).to_string()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mood {
    Good,
    Bad,
    Idle,
    Busy,
}

pub fn mood(state: &str) -> Mood {
    match state {
        "ready" | "done" | "succeeded" | "up" | "live" | "clean" | "passed" | "available" => {
            Mood::Good
        }
        "failed" | "degraded" | "lost" | "silent" | "faulty" | "unready" | "exited" | "bad"
        | "unavailable" => Mood::Bad,
        "skipped" | "removed" | "absent" | "standby" | "left" => Mood::Idle,
        _ => Mood::Busy,
    }
}

pub fn tone(state: &str) -> Style {
    match mood(state) {
        Mood::Good => Style::new().green(),
        Mood::Bad => Style::new().red(),
        Mood::Idle => Style::new().dim(),
        Mood::Busy => Style::new().yellow(),
    }
}

/// To two or three figures: `52ms`, `4.1s`, `38s`, `2m05s`, `3h20m`, `12d4h`.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        seconds @ ..10 => format!("{seconds}.{}s", duration.subsec_millis() / 100),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{}h", seconds / 86400, seconds / 3600 % 24),
    }
}

/// Zero if it is unset.
pub fn duration(wire: Option<WireDuration>) -> Duration {
    field::duration("duration", wire).unwrap_or_default()
}

pub fn wall(wire: Option<Timestamp>) -> Option<WallTime> {
    wire.map(field::wall_time)
}

pub fn now() -> WallTime {
    SystemTime::now().into()
}

/// From `start` to `end`, or to now. Empty if it never started.
pub fn took(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    wall(start).map(|start| span(wall(end).unwrap_or_else(now).since(start))).unwrap_or_default()
}

pub fn age(since: Option<Timestamp>) -> String {
    took(since, None)
}

/// In this machine's time zone, to the millisecond.
pub fn date(wire: Option<Timestamp>) -> String {
    local(wire, "%Y-%m-%d %H:%M:%S%.3f")
}

/// In this machine's time zone, in a format of `strftime`.
pub fn local(wire: Option<Timestamp>, format: &str) -> String {
    let micros = wall(wire).and_then(|time| i64::try_from(time.0).ok());
    let time = micros.and_then(|micros| jiff::Timestamp::from_microsecond(micros).ok());
    let local = time.map(|time| time.to_zoned(jiff::tz::TimeZone::system()));
    local.map(|time| time.strftime(format).to_string()).unwrap_or_default()
}

/// Empty for 0.
pub fn count(number: impl Into<u64>) -> String {
    let number = number.into();
    if number == 0 { String::new() } else { number.to_string() }
}

/// `: text`, or nothing.
pub fn because(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(": {}", safe(text)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_never_rounded_up_into_the_next_unit() {
        let shown = [0, 999, 1000, 9999, 59_999, 125_000, 3_599_999, 12_000_000, 90_000_000]
            .map(|millis| span(Duration::from_millis(millis)));
        assert_eq!(
            shown,
            ["0ms", "999ms", "1.0s", "9.9s", "59s", "2m05s", "59m59s", "3h20m", "1d1h"]
        );
    }

    #[test]
    fn a_message_cannot_forge_a_row_or_steer_the_terminal() {
        assert_eq!(safe("a\nweb  ready\x1b[2J\n"), "a web  ready\\u{1b}[2J");
    }
}
