//! The names that a template uses, in any of its branches.

use std::collections::BTreeMap;

use crate::{Fault, engine, fault};

/// Each name comes with the first line that has it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Names {
    pub vars: Named,
    pub addrs: Named,
    pub env: Named,
    pub peers: Option<usize>,
    /// Those that are none of the above.
    pub unknown: BTreeMap<String, usize>,
}

/// What is taken from one mapping.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Named {
    pub keys: BTreeMap<String, usize>,
    /// It is also used as a whole, as in a loop, or with a key that is worked out.
    pub whole: bool,
}

pub fn names(source: &str) -> Result<Names, Fault> {
    let engine = engine();
    let template = engine.template_from_str(source).map_err(|error| fault(&error))?;
    let mut names = Names::default();
    for path in template.undeclared_variables(true) {
        let mut parts = path.split('.');
        let (first, key) = (parts.next().unwrap_or_default(), parts.next());
        let named = match first {
            "vars" => &mut names.vars,
            "addrs" => &mut names.addrs,
            "env" => &mut names.env,
            "peers" => {
                names.peers = Some(line_of(source, first));
                continue;
            }
            _ if engine.globals().any(|(global, _)| global == first) => continue,
            _ => {
                names.unknown.insert(first.to_owned(), line_of(source, first));
                continue;
            }
        };
        match key.map(|key| (key, format!("{first}.{key}"))) {
            // A method, such as `items`.
            Some((_, path)) if source.contains(&format!("{path}(")) => named.whole = true,
            Some((key, path)) => _ = named.keys.insert(key.to_owned(), line_of(source, &path)),
            None => subscripts(source, first, named),
        }
    }
    Ok(names)
}

/// The engine takes `addrs["a-b"]` for a use of all of `addrs`.
fn subscripts(source: &str, mapping: &str, named: &mut Named) {
    let mut found = Vec::new();
    for (at, rest) in occurrences(source, mapping).filter(|(_, rest)| !rest.starts_with('.')) {
        let quoted =
            |(open, close): (&str, &str)| Some(rest.strip_prefix(open)?.split_once(close)?.0);
        let key = [("[\"", "\"]"), ("['", "']")].into_iter().find_map(quoted);
        match key.filter(|key| !key.contains(['"', '\'', '\\'])) {
            Some(key) => found.push((key, at)),
            None => named.whole = true,
        }
    }
    let mut lines = Lines::default();
    for (key, at) in found {
        named.keys.entry(key.to_owned()).or_insert(lines.at(source, at));
    }
}

/// Where this stands as a word of its own, with what follows it.
fn occurrences<'a>(source: &'a str, word: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let all = source.match_indices(word).map(|(at, _)| (at, &source[at + word.len()..]));
    all.filter(move |(at, rest)| !source[..*at].ends_with(in_word) && !rest.starts_with(in_word))
}

/// The first line on which it stands inside a tag, and not in the text around them.
fn line_of(source: &str, word: &str) -> usize {
    let in_tag = |at: &usize| {
        let last = |marks: [&str; 2]| marks.iter().filter_map(|it| source[..*at].rfind(it)).max();
        last(["{{", "{%"]) > last(["}}", "%}"])
    };
    let mut places = occurrences(source, word).map(|(at, _)| at).take(100);
    places.find(in_tag).map_or(1, |at| Lines::default().at(source, at))
}

/// Counts lines up to rising offsets.
#[derive(Default)]
struct Lines {
    offset: usize,
    before: usize,
}

impl Lines {
    fn at(&mut self, source: &str, offset: usize) -> usize {
        self.before += source[self.offset..offset].matches('\n').count();
        self.offset = offset;
        self.before + 1
    }
}
