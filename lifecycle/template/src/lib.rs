//! The Jinja templates of a step's files. A plan's check reads one for the names that it uses, and the
//! node renders it.

mod context;
mod names;
mod strict;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, Write};

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};
use usher_model::spec::Inputs;

use self::context::Misses;
pub use self::names::{Named, Names, names};

/// The most that a template may come to, in bytes.
pub const RENDERED_LIMIT: usize = 8 << 20;
/// Steps of the engine: enough for a page of text for each of 10,000 addresses.
const FUEL: u64 = 5_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// From 1.
    pub line: usize,
    pub cause: Cause,
    /// Quotes no value, so viewers may read it.
    pub summary: String,
    /// The engine's own words, which may quote one.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It would fail whatever the values were.
    Text,
    /// It uses a variable that `env` lacks.
    Unset,
    Values,
}

/// `env` is the whole environment of the command that the file is for.
pub fn render(
    source: &str,
    inputs: &Inputs,
    env: BTreeMap<String, String>,
) -> Result<Vec<u8>, Fault> {
    let (engine, misses, mut output) = (engine(), Misses::default(), Bounded(Vec::new()));
    let template = engine.template_from_str(source).map_err(|error| fault(&error))?;
    let Err(error) = template.render_captured_to(context::of(inputs, env, &misses), &mut output)
    else {
        return Ok(output.0);
    };
    let fault = fault(&error);
    // An earlier miss may have been meant, as before a `default`.
    let line = source.lines().nth(fault.line - 1).unwrap_or_default();
    let missed = misses.last().filter(|(_, name)| line.contains(name.as_str()));
    Err(match missed.filter(|_| error.kind() == ErrorKind::UndefinedError) {
        Some((Cause::Unset, name)) => {
            Fault { cause: Cause::Unset, summary: format!("`env.{name}` is not set"), ..fault }
        }
        Some((cause, name)) => {
            Fault { cause, summary: format!("an address has no `{name}`"), ..fault }
        }
        None => fault,
    })
}

fn engine() -> Environment<'static> {
    let mut engine = Environment::new();
    engine.set_syntax(
        SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default(),
    );
    engine.set_auto_escape_callback(|_| AutoEscape::None);
    engine.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    engine.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    engine.set_fuel(Some(FUEL));
    strict::install(&mut engine);
    engine
}

fn fault(error: &Error) -> Fault {
    use ErrorKind::{BadEscape, SyntaxError, UnknownFilter, UnknownFunction, UnknownTest};
    let kind = error.kind();
    let summary = match kind {
        ErrorKind::WriteFailure => format!("it comes to more than {} MiB", RENDERED_LIMIT >> 20),
        ErrorKind::OutOfFuel => "it takes too many steps".to_owned(),
        ErrorKind::UndefinedError => {
            "it uses something that is not there, such as an item past the end of a list".to_owned()
        }
        other => other.to_string(),
    };
    let is_text =
        [SyntaxError, BadEscape, UnknownFilter, UnknownTest, UnknownFunction].contains(&kind);
    Fault {
        line: error.line().unwrap_or(1).max(1),
        cause: if is_text { Cause::Text } else { Cause::Values },
        summary,
        detail: error.detail().filter(|_| kind != ErrorKind::WriteFailure).map(str::to_owned),
    }
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > RENDERED_LIMIT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
