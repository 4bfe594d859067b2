//! What HAProxy's configuration means for a drain. Its sockets tell none of this.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use usher_model::text::printable;

use super::layout::Layout;

pub(super) const UNREAD: &str = "cannot read all of HAProxy's configuration";
pub(super) const PERSISTS: &str =
    "`option persist` or `force-persist` sends requests to withdrawn servers";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Config {
    /// Whether every file could be read. If not, what follows may be set elsewhere too.
    pub is_whole: bool,
    /// `on-marked-down shutdown-sessions`: maintenance ends the requests in flight.
    pub cuts: bool,
    /// Cookies or stick tables, whose requests still reach a server in the state `drain`.
    pub sticks: bool,
    /// `option persist` or `force-persist`, whose requests reach even a server in maintenance.
    pub persists: bool,
    pub hard_stop_after: Option<Duration>,
    /// `mworker-max-reloads`, by which the master kills old workers.
    pub limits_reloads: bool,
    /// By `default-server` in `defaults`, which applies to our lines in the server file.
    pub default_weight: Option<u32>,
    /// Frontends outside the server file that close idle connections at a reload.
    pub hasty_frontends: Vec<String>,
}

impl Config {
    /// `files` are those that HAProxy has loaded, where this process would find them.
    pub fn read(
        files: &[PathBuf],
        server_file: Option<&Path>,
        backend: &str,
        options: &str,
    ) -> Self {
        let mut texts: Vec<_> = files.iter().map(|file| fs::read(file).ok()).collect();
        let is_whole = !texts.is_empty() && texts.iter().all(Option::is_some);
        let own = server_file.and_then(|file| fs::read(file).ok());
        if !is_whole {
            texts.push(own.clone());
        }
        let text = texts.into_iter().flatten().collect::<Vec<_>>().join(&b'\n');
        let mut config = Self::parse(&text, backend, options);
        let own = Layout::parse(&own.unwrap_or_default());
        let mended = own.hasty_frontends(backend);
        config.hasty_frontends.retain(|name| !mended.iter().any(|part| part.name() == name));
        config.is_whole &= is_whole;
        config
    }

    pub fn warn(&self) {
        if !self.is_whole {
            tracing::warn!("{UNREAD}: a drain that a reload overlaps will end as `assumed`");
        }
        if self.persists {
            tracing::warn!("{PERSISTS}: drains will end as `assumed`");
        }
        for name in &self.hasty_frontends {
            tracing::warn!(
                "HAProxy's frontend {} loses keep-alive requests at each reload, and the router cannot mend it in \
                 server_file: give it `option idle-close-on-response`",
                printable(name)
            );
        }
    }

    fn parse(text: &[u8], backend: &str, options: &str) -> Self {
        let layout = Layout::parse(text);
        let lines = layout.backend(backend);
        let starts = |with: &[&str]| {
            lines.iter().any(|line| line.get(..with.len()).is_some_and(|start| start == with))
        };
        let global = |keyword: &str| layout.global().filter(|line| line[0] == keyword).last();
        let hard_stop = global("hard-stop-after").map(|line| duration(line.get(1)?));
        let words = lines.iter().copied().flatten().map(String::as_str);
        let defaults = layout.inherited(backend).into_iter().filter(|it| it[0] == "default-server");
        Self {
            default_weight: weight_in(defaults.flatten().map(String::as_str)),
            // A time that comes from the environment cannot be read.
            is_whole: hard_stop != Some(None),
            cuts: words.chain(options.split(' ')).any(|word| word == "shutdown-sessions"),
            sticks: ["cookie", "stick", "persist", "use-server"].iter().any(|word| starts(&[word])),
            persists: starts(&["option", "persist"]) || starts(&["force-persist"]),
            hard_stop_after: hard_stop.flatten(),
            limits_reloads: global("mworker-max-reloads").is_some(),
            hasty_frontends: (layout.hasty_frontends(backend).iter())
                .map(|part| part.name().to_owned())
                .collect(),
        }
    }
}

/// The last `weight N` among a server's options.
pub(super) fn weight_in<'a>(words: impl Iterator<Item = &'a str>) -> Option<u32> {
    let words: Vec<&str> = words.collect();
    words.windows(2).rfind(|pair| pair[0] == "weight")?[1].parse().ok()
}

/// A bare number is in milliseconds.
fn duration(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_millis).ok().or_else(|| humantime::parse_duration(text).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Config {
        Config::parse(text.as_bytes(), "web", "")
    }

    #[test]
    fn a_setting_counts_in_the_backend_and_in_its_defaults_only() {
        let lines =
            " default-server on-marked-down shutdown-sessions\n option persist\n cookie S\n";
        let found = |text: String| {
            let config = parse(&text);
            [config.cuts, config.persists, config.sticks]
        };
        assert_eq!(found(format!("defaults\n{lines}backend web\n")), [true; 3]);
        assert_eq!(found(format!("listen web\n{lines}")), [true; 3]);
        assert_eq!(found(format!("defaults\n{lines}defaults\nbackend web\n")), [false; 3]);
        assert_eq!(found(format!("backend web\nbackend api\n{lines}")), [false; 3]);
    }

    #[test]
    fn a_hard_stop_is_read_in_haproxys_units_or_is_known_to_be_unread() {
        let after = |time: &str| parse(&format!("global\n hard-stop-after {time}\n"));
        assert_eq!(after("1500").hard_stop_after, Some(Duration::from_millis(1500)));
        assert_eq!(after("2m").hard_stop_after, Some(Duration::from_secs(120)));
        assert!(after("2m").is_whole && !after("\"$LIMIT\"").is_whole);
    }
}
