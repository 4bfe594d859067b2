//! Users' text on its way to a terminal or a bounded record.

use std::borrow::Cow;

/// Escapes what a terminal would obey: control characters other than line feed and tab, and
/// overrides of the writing direction.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, is_obeyed, |c| c.escape_default().to_string())
}

/// The same JSON, safe for a terminal and for a reader that splits lines as Unicode does. A
/// serializer escapes only the control characters below U+0020.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let unsafe_raw = |c| c > '~' && (is_obeyed(c) || matches!(c, '\u{2028}' | '\u{2029}'));
    escape(json, unsafe_raw, |c| format!("\\u{:04x}", u32::from(c)))
}

fn is_obeyed(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, which: fn(char) -> bool, spell: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(which) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if which(c) { safe.push_str(&spell(c)) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// At most the last `bytes` bytes.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// At most the first `bytes` bytes.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// `a`, `a and b`, `a, b and c`; past five, `a, b, c, d, e and 7 more`.
pub fn list<T: ToString>(items: &[T]) -> String {
    let mut words: Vec<String> = items.iter().take(5).map(T::to_string).collect();
    if items.len() > words.len() {
        words.push(format!("{} more", items.len() - words.len()));
    }
    match words.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_shown_and_not_obeyed() {
        assert_eq!(printable("é\x1b[2J\r\n"), "é\\u{1b}[2J\\r\n");
    }

    #[test]
    fn text_is_cut_between_characters() {
        assert_eq!((tail("aéé", 3), head("ééa", 3)), ("é", "é"));
    }
}
