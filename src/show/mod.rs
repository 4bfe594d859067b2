//! The API's messages as text for people. Each function gives whole lines, or nothing.

pub mod event;
pub mod peers;
pub mod release;
pub mod run;
pub mod status;

/// Joins the parts that are not empty, with a blank line between them.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn indent(text: &str) -> String {
    text.lines()
        .map(|line| if line.is_empty() { "\n".into() } else { format!("  {line}\n") })
        .collect()
}

/// A title with its body indented below it, or nothing if there is no body.
pub fn section(title: &str, body: &str) -> String {
    if body.is_empty() {
        return String::new();
    }
    format!("{}\n{}", console::style(title).bold(), indent(body))
}
