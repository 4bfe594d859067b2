//! Everything that a command prints goes through here, because `println!` panics on a closed pipe.

mod table;
pub mod words;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use serde::Serialize;
use usher_model::text::printable_json;

pub use self::table::Table;
use crate::error::Error;

/// Writes to standard output as it is. If the reader has gone, the command ends quietly and well.
pub fn bytes(bytes: &[u8]) -> Result<(), Error> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Error::Exit(0),
        _ => Error::Failed(format!("cannot write to standard output: {error}")),
    })
}

pub fn line(text: impl Display) -> Result<(), Error> {
    bytes(format!("{text}\n").as_bytes())
}

/// One object on one line.
pub fn json(message: &impl Serialize) -> Result<(), Error> {
    bytes(json_line(message)?.as_bytes())
}

pub fn json_line(message: &impl Serialize) -> Result<String, Error> {
    let json = serde_json::to_string(message).map_err(Error::failed)?;
    Ok(format!("{}\n", printable_json(&json)))
}

/// The message as JSON if `json` is set, and otherwise its text, which is whole lines.
pub fn either<M: Serialize>(
    json: bool,
    message: &M,
    text: impl FnOnce(&M) -> String,
) -> Result<(), Error> {
    if json { self::json(message) } else { bytes(text(message).as_bytes()) }
}

/// For a long stream: a pager that has stopped reading must not stop the connection's pings.
pub async fn paced(text: impl AsRef<[u8]> + Send + 'static) -> Result<(), Error> {
    tokio::task::spawn_blocking(move || bytes(text.as_ref())).await.map_err(Error::failed)?
}

/// A line on standard error, for people.
pub fn note(text: impl Display) {
    usher_telemetry::stderr::say(&text.to_string());
}

pub fn warning(text: impl Display) {
    note(format_args!("{} {text}", console::style("warning:").for_stderr().yellow().bold()));
}
