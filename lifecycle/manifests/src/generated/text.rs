//! Which parts of a text are generated, and what an installed text has in their place.

use std::ops::Range;

const PEM: &str = "-----BEGIN ";
/// Two random texts do not have so many bytes in common at one end.
const NO_CHANCE: usize = 4;

pub(super) fn is_pem(text: &str) -> bool {
    text.starts_with(PEM)
}

/// The text from the start of each of its PEM blocks.
pub(super) fn pems(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices(PEM).map(|(at, _)| &text[at..])
}

pub(super) fn is_private_key(text: &str) -> bool {
    is_pem(text) && text.lines().next().is_some_and(|line| line.contains("PRIVATE KEY"))
}

/// The length of what the text begins with: a PEM block, a word that could be random, or a character.
fn token(text: &str) -> usize {
    let block = || {
        let label = text.find("-----END ")? + "-----END ".len();
        Some(label + text[label..].find("-----")? + "-----".len())
    };
    if let Some(length) = is_pem(text).then(block).flatten() {
        return length;
    }
    let rest = text.trim_start_matches(is_in_word);
    if rest.len() == text.len() {
        return text.chars().next().map_or(0, char::len_utf8);
    }
    // Base64 ends in `=`, and the name of a setting is followed by one.
    let unpadded = rest.trim_start_matches('=');
    text.len() - if unpadded.starts_with(is_in_word) { rest.len() } else { unpadded.len() }
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || "+/._-".contains(character)
}

/// How many bytes two texts have in common at their start and at their end, beyond chance.
pub(super) fn common_ends(a: &str, b: &str) -> [usize; 2] {
    let start = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let end = a.bytes().rev().zip(b.bytes().rev()).take_while(|(a, b)| a == b).count();
    [start, end].map(|length| if length < NO_CHANCE { 0 } else { length })
}

/// The words of `first` that `second` has others for. `None` if more than words differ.
pub(super) fn differing(first: &str, mut second: &str) -> Option<Vec<Range<usize>>> {
    if is_pem(first) && first[token(first)..].trim().is_empty() {
        return Some(whole(first));
    }
    let (mut at, mut spans) = (0, Vec::new());
    while at < first.len() || !second.is_empty() {
        let (word, other) = (&first[at..at + token(&first[at..])], &second[..token(second)]);
        if word != other {
            if !word.starts_with(is_in_word) || !other.starts_with(is_in_word) {
                return None;
            }
            let span = if is_pem(word) { 0..word.len() } else { core(word, other) };
            spans.push(at + span.start..at + span.end);
        }
        (at, second) = (at + word.len(), &second[other.len()..]);
    }
    Some(spans)
}

pub(super) fn whole(text: &str) -> Vec<Range<usize>> {
    std::iter::once(0..text.len()).collect()
}

/// A word without what is fixed at its ends, such as the host in `example.org/TOKEN`.
fn core(word: &str, other: &str) -> Range<usize> {
    const JOINTS: [char; 4] = ['/', '.', '_', '-'];
    let [head, tail] = common_ends(word, other);
    let start = word[..head].rfind(JOINTS).map_or(0, |at| at + 1);
    let tail = word.len() - tail;
    let end = word[tail..].find(JOINTS).map_or(word.len(), |at| tail + at);
    if start < end { start..end } else { 0..word.len() }
}

/// What `live` has in the place of one span of `text`. The place is told by what precedes it on its
/// line, so the rest of the text may have changed.
pub(super) fn counterpart<'a>(
    text: &str,
    spans: &[Range<usize>],
    index: usize,
    live: &'a str,
) -> Option<&'a str> {
    let span = &spans[index];
    let from = index.checked_sub(1).map_or(0, |previous| spans[previous].end);
    let before = &text[from..span.start];
    let lead = &before[before.trim_end().rfind('\n').map_or(0, |at| at + 1)..];
    let rest = if span.start == 0 {
        live
    } else {
        let ends = |text: &str| -> Vec<usize> {
            text.match_indices(lead).map(|(at, _)| at + lead.len()).collect()
        };
        let (ours, theirs) = (ends(text), ends(live));
        let nth = ours.iter().position(|end| *end == span.start)?;
        &live[*theirs.get(nth).filter(|_| ours.len() == theirs.len())?..]
    };
    let until = spans.get(index + 1).map_or(text.len(), |next| next.start);
    let after = text[span.end..until].split_inclusive('\n').next().unwrap_or_default();
    let line = rest.lines().next().unwrap_or_default();
    let length = match after.chars().next() {
        None if span.start == 0 => rest.len(),
        _ if is_pem(rest) => token(rest),
        None | Some('\n') => line.len(),
        // A value that someone chose may hold the character that follows it.
        Some(next) => match line.find(after.trim_end()).filter(|_| !after.trim_end().is_empty()) {
            Some(length) => length,
            None => line
                .find(next)
                .filter(|_| line.matches(next).count() == after.matches(next).count())?,
        },
    };
    Some(&rest[..length])
}

pub(super) fn replace<'a>(
    text: &str,
    spans: &[Range<usize>],
    values: impl Iterator<Item = &'a str>,
) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (span, value) in spans.iter().zip(values) {
        result.extend([&text[done..span.start], value]);
        done = span.end;
    }
    result + &text[done..]
}
