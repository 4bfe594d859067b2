//! What `usher timeline --html` and `usher ui` both draw.

pub mod graph;

use maud::{Markup, PreEscaped, html};
use usher_model::text::printable;

use crate::output::words::{Mood, mood};

pub const STYLE: &str = include_str!("page.css");

/// The last step of every page: it spells out the characters that would hide or reorder text.
pub fn finish(page: &Markup) -> String {
    printable(&page.0).into_owned()
}

/// Text that was made for a terminal. Its maker has already spelt out the user's own escapes.
pub fn plain(styled: &str) -> String {
    console::strip_ansi_codes(styled).into_owned()
}

/// A state in words. The style sheet adds a sign and a colour.
pub fn badge(state: &str) -> Markup {
    html! { span.badge.(class(state)) { (state) } }
}

pub fn class(state: &str) -> &'static str {
    match mood(state) {
        Mood::Good => "good",
        Mood::Bad => "bad",
        Mood::Idle => "idle",
        Mood::Busy => "busy",
    }
}

/// Those that have no value are left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! {
        dl.facts {
            @for (name, value) in facts.into_iter().filter(|(_, value)| !value.is_empty()) {
                div data-key=(name) { dt { (name) } dd { (value) } }
            }
        }
    }
}

/// A page that needs no script, font or network.
pub fn standalone(title: &str, body: &Markup) -> String {
    finish(&html! {
        (maud::DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            title { (title) }
            style { (PreEscaped(STYLE)) }
            main { (body) }
        }
    })
}
