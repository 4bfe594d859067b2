//! The manual's command reference, compared with the commands themselves.

use std::collections::{BTreeMap, BTreeSet};

use clap::CommandFactory;

use crate::Cli;

const PAGE: &str = include_str!("../../docs/reference/commands.md");

/// Each command's own flags, by its words.
type Flags = BTreeMap<String, BTreeSet<String>>;

fn collect(name: &str, command: &clap::Command, all: &mut Flags) {
    let mut flags = BTreeSet::new();
    for arg in command.get_arguments().filter(|arg| !arg.is_hide_set()) {
        let longs = arg.get_long_and_visible_aliases().unwrap_or_default();
        flags.extend(longs.iter().map(|long| format!("--{long}")));
        flags.extend(arg.get_short().map(|short| format!("-{short}")));
    }
    // A word such as `node` only groups other commands.
    if !flags.is_empty() || !command.has_subcommands() {
        all.insert(name.to_owned(), flags);
    }
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
        collect(&format!("{name} {}", inner.get_name()), inner, all);
    }
}

fn documented() -> Flags {
    let globals = PAGE.split("\n## ").find(|it| it.starts_with("Flags of every command")).unwrap();
    let flags = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        words.filter(|word| word.starts_with('-') && *word != "--").map(str::to_owned).collect()
    };
    let mut all = Flags::new();
    all.insert("usher".to_owned(), first_cells(globals).flat_map(flags).collect());
    for synopsis in first_cells(PAGE).filter(|cell| cell.starts_with("usher ")) {
        let words = synopsis.split(' ').take_while(|it| it.chars().all(|c| c.is_ascii_lowercase()));
        all.insert(words.collect::<Vec<_>>().join(" "), flags(synopsis));
    }
    all
}

/// The code with which each row of a table begins.
fn first_cells(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next())
}

#[test]
fn the_manual_lists_every_command_and_flag_and_no_other() {
    let (mut real, documented) = (Flags::new(), documented());
    collect("usher", &Cli::command(), &mut real);
    for name in real.keys().chain(documented.keys()) {
        assert_eq!(real.get(name), documented.get(name), "`{name}`: the code, then the manual");
    }
}
