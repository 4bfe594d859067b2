//! Our `server` lines in the text of a configuration file. `fuzz/` compiles this file too.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::backend::{named_address, server_name};

/// The keywords that begin a section with `server` lines. Any other section has none of ours.
const SECTIONS_WITH_SERVERS: [&str; 4] = ["backend", "listen", "peers", "ring"];

/// The servers, each with the weight that is to replace its own.
pub(super) type Lines = BTreeMap<SocketAddr, Option<u32>>;

#[derive(Clone, Debug)]
pub(super) struct Section {
    pub backend: String,
    /// Empty, or with a leading space.
    pub options: String,
}

impl Section {
    /// Puts our lines right under the section's first. There the backend's `default-server` lines
    /// do not apply to them, just as they do not to a server added at run time.
    pub fn edit(&self, old: &[u8], servers: &Lines) -> Option<Vec<u8>> {
        let mut new = Vec::with_capacity(old.len());
        let (mut found, mut inside) = (false, false);
        for line in old.split_inclusive(|byte| *byte == b'\n') {
            let text = String::from_utf8_lossy(line);
            let mut words = text.split('#').next().unwrap_or_default().split_whitespace();
            let (keyword, name) =
                (words.next().unwrap_or_default(), words.next().unwrap_or_default());
            if inside && keyword == "server" && named_address(name).is_some() {
                continue;
            }
            new.extend_from_slice(line);
            if SECTIONS_WITH_SERVERS.contains(&keyword) {
                inside = name == self.backend && matches!(keyword, "backend" | "listen");
                if inside {
                    found = true;
                    new.extend((!line.ends_with(b"\n")).then_some(b'\n'));
                    new.extend(
                        servers.iter().flat_map(|(at, it)| self.line(*at, *it).into_bytes()),
                    );
                }
            }
        }
        found.then_some(new)
    }

    /// Of two weights on a line, HAProxy takes the last.
    fn line(&self, server: SocketAddr, weight: Option<u32>) -> String {
        let weight = weight.map(|weight| format!(" weight {weight}")).unwrap_or_default();
        format!("    server {} {server}{}{weight}\n", server_name(server), self.options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(old: &str, server: &str) -> Option<String> {
        let section = Section { backend: "web".into(), options: " check".into() };
        let new = section.edit(old.as_bytes(), &[(server.parse().unwrap(), None)].into())?;
        Some(String::from_utf8(new).unwrap())
    }

    #[test]
    fn only_our_lines_in_our_backend_change() {
        let (before, after) = (
            "frontend web\n  bind :80\nbackend web # the shop\n",
            "  server mine 10.0.0.9:80\nbackend api\n  server usher-10.0.0.1-80 10.0.0.1:80\n",
        );
        let old = format!("{before}\tserver usher-10.0.0.1-80 10.0.0.1:80\n{after}");
        let new = format!("{before}    server usher-::1-80 [::1]:80 check\n{after}");
        assert_eq!(edit(&old, "[::1]:80").as_ref(), Some(&new));
        assert_eq!(edit(&new, "[::1]:80"), Some(new));
    }

    #[test]
    fn a_last_line_with_no_line_feed_is_not_run_into() {
        let new = "listen web\n    server usher-10.0.0.1-80 10.0.0.1:80 check\n";
        assert_eq!(edit("listen web", "10.0.0.1:80").unwrap(), new);
    }

    #[test]
    fn a_file_without_the_backend_is_not_touched() {
        assert_eq!(edit("# backend web\nbackend website\n", "10.0.0.1:80"), None);
    }
}
