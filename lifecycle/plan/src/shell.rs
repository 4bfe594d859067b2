//! Where a command's text is code for a shell, and what in a value would be syntax there.

use std::ops::Range;

const SHELLS: [&str; 8] = ["sh", "ash", "bash", "dash", "fish", "ksh", "mksh", "zsh"];

/// A script, read once from its start.
pub(crate) struct Script<'a> {
    text: &'a str,
    read: usize,
    previous: char,
    quoting: Quoting,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    None,
    Single,
    Double,
    /// After a backslash.
    Escape {
        in_double: bool,
    },
    Comment,
    /// From a substitution or a here-document on, since those have quoting of their own.
    Unknown,
}

impl<'a> Script<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, read: 0, previous: ' ', quoting: Quoting::None }
    }

    /// The first character of this part that would not be plain text. Parts are asked for in order.
    pub fn syntax_in(&mut self, part: Range<usize>) -> Option<char> {
        let text = self.text;
        text[self.read..part.start].chars().for_each(|c| self.step(c));
        self.read = part.end;
        text[part].chars().find(|&c| {
            let plain = self.is_plain(c);
            self.step(c);
            !plain
        })
    }

    /// Quotes excuse only spaces: the script may hand quoted text to another shell, as to `ssh`.
    fn is_plain(&self, c: char) -> bool {
        match c {
            ' ' => matches!(self.quoting, Quoting::Single | Quoting::Double),
            // They are syntax only at the start of a word.
            '#' | '~' | '!' => self.previous.is_alphanumeric() || "/._-+".contains(self.previous),
            _ if c.is_ascii() => c.is_ascii_alphanumeric() || "_-./:,@%+=^".contains(c),
            _ => !c.is_control(),
        }
    }

    fn step(&mut self, c: char) {
        use Quoting::{Comment, Double, Escape, None, Single, Unknown};
        self.quoting = match (self.quoting, self.previous, c) {
            (None | Double, '$', '(') | (None | Double, _, '`') | (None, '<', '<') => Unknown,
            (None | Double, _, '\\') => Escape { in_double: self.quoting == Double },
            (None, ' ' | '\t' | '\n' | ';', '#') => Comment,
            (None, _, '\'') => Single,
            (None, _, '"') | (Escape { in_double: true }, ..) => Double,
            (Single, _, '\'') | (Double, _, '"') | (Comment, _, '\n') | (Escape { .. }, ..) => None,
            (None | Single | Double | Comment | Unknown, ..) => self.quoting,
        };
        self.previous = c;
    }
}

/// Follows the words of a list command to the script of a `sh -c`, behind whatever wraps the shell.
#[derive(Clone, Copy, Default)]
pub(crate) enum Words {
    #[default]
    Plain,
    /// Among a shell's options.
    Options { has_c: bool },
    /// At the argument of an option such as `-o`.
    Argument { has_c: bool },
}

impl Words {
    pub fn next_is_script(self) -> bool {
        matches!(self, Self::Options { has_c: true })
    }

    pub fn after(self, word: &str) -> Self {
        match self {
            Self::Argument { has_c } => Self::Options { has_c },
            Self::Options { has_c } if word.starts_with("--") => Self::Options { has_c },
            Self::Options { has_c } if word.starts_with(['-', '+']) => {
                let has_c = has_c || word.contains('c');
                if word.ends_with(['o', 'O']) {
                    Self::Argument { has_c }
                } else {
                    Self::Options { has_c }
                }
            }
            _ if word.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name)) => {
                Self::Options { has_c: false }
            }
            Self::Plain | Self::Options { .. } => Self::Plain,
        }
    }
}
