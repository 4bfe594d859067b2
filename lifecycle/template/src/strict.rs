//! Filters that would pass over an undefined value, so that a mistyped name would give `null` or nothing.

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value, filters};

use crate::FUEL;

const LENIENT: [&str; 8] =
    ["e", "escape", "format", "indent", "join", "pprint", "tojson", "urlencode"];

/// The engine hands out no filter of its own, so the originals are called in a second one.
static ORIGINAL: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    engine.set_fuel(Some(FUEL));
    engine
});

pub(crate) fn install(engine: &mut Environment<'static>) {
    for name in LENIENT {
        engine.add_filter(name, move |state: &State, args: Rest<ValueOrKwargs>| {
            let args = args.into_values();
            require_defined(state, args.clone())?;
            let mut original = ORIGINAL.empty_state();
            let result = original.apply_filter(name, &args)?;
            state.consume_fuel(original.fuel_levels().map_or(0, |(used, _)| used))?;
            Ok::<_, Error>(result)
        });
    }
}

/// Looks into lists and mappings too. Each value costs fuel, as one may hold itself.
fn require_defined(state: &State, mut values: Vec<Value>) -> Result<(), Error> {
    while let Some(value) = values.pop() {
        let kind = value.kind();
        if kind == ValueKind::Undefined {
            // This lets the missing `else` of an inline `if` through.
            filters::string(state, &value)?;
        } else if matches!(kind, ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
            for item in value.try_iter().into_iter().flatten() {
                state.consume_fuel(1)?;
                values.push(if kind == ValueKind::Map { value.get_item(&item)? } else { item });
            }
        }
    }
    Ok(())
}
