//! The files that a step's commands find in `$USHER_FILES`, and how a service takes new ones.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Command, Signal};
use crate::blob::Digest;
use crate::keys::keys;
use crate::textual::as_text;

pub type Files = BTreeMap<FileName, File>;

/// A path that cannot lead out of the folder that it is joined to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName(String);

impl FileName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for FileName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.split('/').any(|part| matches!(part, "" | "." | "..")) {
            Err("write a path inside $USHER_FILES, such as conf.d/app.ini, with no `.` or `..`")
        } else if text.len() > 255 || text.contains(char::is_control) {
            Err("a file's name has up to 255 bytes, and no control character")
        } else {
            Ok(Self(text.to_owned()))
        }
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

as_text!(FileName);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    /// The blob with its bytes, or with its template. `None` if it is empty.
    pub content: Option<Digest>,
    pub mode: u32,
    pub on_change: OnChange,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<Inputs>,
}

/// What a template takes from its plan. It has only what the template names, so that a change to
/// anything else is no change to the file.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    pub vars: BTreeMap<String, String>,
    /// For each name under `addrs`, the environment variable that holds those addresses.
    pub addrs: BTreeMap<String, String>,
}

/// Leaves out the values of `vars`, so that no log can hold them.
impl fmt::Debug for Inputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").field("vars", &self.vars.keys()).finish_non_exhaustive()
    }
}

/// How a running instance learns of a change. The greater covers the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    Reload,
    Restart,
}

impl File {
    fn reads_the_same(&self, other: &Self) -> bool {
        let Self { content, mode, on_change: _, template } = self;
        (content, mode, template) == (&other.content, &other.mode, &other.template)
    }
}

/// What it takes to bring an instance from one set of files to the other. `None` if they are alike.
pub fn change_of_files(one: &Files, other: &Files) -> Option<OnChange> {
    if one.is_empty() != other.is_empty() {
        // A process that began with no files has no `$USHER_FILES`.
        return Some(OnChange::Restart);
    }
    let differing = |one: &Files, other: &Files| {
        let differs = |(name, file): &(&FileName, &File)| {
            other.get(name).is_none_or(|other| !file.reads_the_same(other))
        };
        one.iter().filter(differs).map(|(_, file)| file.on_change).max()
    };
    differing(one, other).max(differing(other, one))
}

keys! {
    pub struct Reload("`reload`", "{signal: HUP}") {
        /// Makes the program read its files again, such as HUP.
        pub signal: Option<Signal> = Signal.optional(),
        /// Instead of signal: a repeatable command that does so.
        pub run: Option<Command> = Command.optional(),
        /// Must accept the new files first. Its $USHER_FILES has them. nginx and HAProxy get their own test.
        pub check: Option<Command> = Command.optional(),
        /// How long the instance must then stay ready.
        pub settle: Duration = Duration.or("2s"),
        /// For each command, and for the instance to be ready again.
        pub timeout: Duration = PositiveDuration.or("30s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for bad in ["", "/etc/passwd", "../x", "a/../../x", "a//b", "a/", ".", "a\0b", "a\nb"] {
            assert!(bad.parse::<FileName>().is_err(), "{bad:?}");
        }
        assert!(
            ["conf.d/a b.ini", ".pgpass", "..x"].iter().all(|it| it.parse::<FileName>().is_ok())
        );
    }

    #[test]
    fn a_change_takes_the_most_that_any_differing_file_asks_for() {
        use OnChange::{Reload, Restart};
        let files = |all: &[(&str, u8, OnChange)]| -> Files {
            let file = |&(name, byte, on_change): &(&str, u8, OnChange)| {
                let content = Some(Digest([byte; 32]));
                (name.parse().unwrap(), File { content, mode: 0o600, on_change, template: None })
            };
            all.iter().map(file).collect()
        };
        let old = files(&[("a", 1, Reload), ("b", 1, Restart)]);
        for (new, expected) in [
            (files(&[("a", 1, Restart), ("b", 1, Reload)]), None),
            (files(&[("a", 2, Reload), ("b", 1, Restart)]), Some(Reload)),
            (files(&[("b", 1, Restart), ("c", 1, Reload)]), Some(Reload)),
            (files(&[("a", 1, Reload), ("b", 2, Reload)]), Some(Restart)),
            (files(&[("a", 1, Reload)]), Some(Restart)),
            (files(&[]), Some(Restart)),
        ] {
            assert_eq!([change_of_files(&old, &new), change_of_files(&new, &old)], [expected; 2]);
        }
    }
}
