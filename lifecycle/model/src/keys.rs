//! How a key of a plan is defined. Its reading and checks, its place in the JSON Schema and in
//! `usher plan diff`, and for a router its flag, all follow from that.

/// A mapping with fixed keys.
pub struct Section {
    /// As in "unknown key in a service".
    pub what: &'static str,
    pub example: &'static str,
    pub keys: &'static [&'static [Key]],
}

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub doc: &'static str,
    pub shape: Shape,
    pub absent: Absent,
    /// What stands for the value in the help of a router's flag. `None` if it has no flag.
    pub placeholder: Option<&'static str>,
}

/// What it means to leave a key out.
#[derive(Clone, Copy)]
pub enum Absent {
    Unset,
    /// As a user would write it. A list has `, ` between its items, and a section is empty.
    Default(&'static str),
    Refused,
    /// Refused for this reason, which the value `none` accepts. `give` describes any other value.
    Risky {
        risk: &'static str,
        give: &'static str,
    },
}

#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    /// One line that is not blank.
    Line,
    /// A line that passes this rule.
    Checked(Rule),
    Path,
    /// One, or a list.
    Texts,
    Flag,
    /// From the first to the second.
    Count(u32, u32),
    /// A number, or this word.
    CountOr(&'static str),
    /// A number of replicas, or a percentage of them.
    Amount,
    Duration,
    PositiveDuration,
    Signal,
    Command,
    /// A command that belongs to no instance, and so has no ports.
    StepCommand,
    Word(&'static [&'static str]),
    Section(&'static Section),
    /// A section, or only the value of its first key.
    Abridged(&'static Section),
    /// One, or a list.
    List(&'static Shape),
    /// A mapping from the user's own names.
    Named(&'static Shape),
    Stages,
}

#[derive(Clone, Copy)]
pub struct Rule {
    /// Completes "must be".
    pub what: &'static str,
    /// Returns the text to store, or else what to write instead.
    pub check: fn(&str) -> Result<String, String>,
}

impl Section {
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        self.keys.iter().copied().flatten()
    }

    pub fn key(&self, name: &str) -> Option<&'static Key> {
        self.keys().find(|key| key.name == name)
    }
}

impl Shape {
    pub const fn optional(self) -> Key {
        let placeholder = if matches!(self, Self::Path) {
            "PATH"
        } else if matches!(self, Self::Command) {
            "COMMAND"
        } else {
            "TEXT"
        };
        let placeholder = Some(placeholder);
        Key { name: "", doc: "", shape: self, absent: Absent::Unset, placeholder }
    }

    pub const fn or(self, default: &'static str) -> Key {
        Key { absent: Absent::Default(default), ..self.optional() }
    }

    pub const fn required(self) -> Key {
        Key { absent: Absent::Refused, ..self.optional() }
    }

    pub const fn or_none(self, risk: &'static str, give: &'static str) -> Key {
        Key { absent: Absent::Risky { risk, give }, ..self.optional() }
    }
}

impl Key {
    pub const fn shown_as(self, placeholder: &'static str) -> Self {
        Self { placeholder: Some(placeholder), ..self }
    }

    pub const fn without_flag(self) -> Self {
        Self { placeholder: None, ..self }
    }

    pub fn is_required(&self) -> bool {
        matches!(self.absent, Absent::Refused | Absent::Risky { .. })
    }

    pub fn help(&self) -> String {
        let doc = self.doc.trim();
        match self.absent {
            Absent::Unset | Absent::Refused | Absent::Default("") => doc.to_owned(),
            Absent::Default(default) => format!("{doc} Default: {default}."),
            Absent::Risky { risk, .. } => format!("{doc} Required; with `none`, {risk}."),
        }
    }
}

/// Defines a struct whose fields are keys of a plan. Each has its help as its comment, and its
/// [`Key`] after the `=`. Fields after a `..` are left to a reader of their own.
///
/// The struct gets `KEYS`, and also `SECTION` if its name is followed by a section's `what` and
/// `example`. A field is filled from its shape through serde, so the two must agree: the tests of
/// `every-key.yaml` fail if they do not.
macro_rules! keys {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident $(($what:literal, $example:literal))? {
            $(
                $(#[doc = $doc:literal])+
                $(#[serde($($serde:tt)*)])?
                pub $field:ident: $type:ty = $key:expr,
            )+
            $(.. $($(#[$note:meta])* pub $other:ident: $other_type:ty,)+)?
        }
    ) => {
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        pub struct $name {
            $($(#[doc = $doc])+ $(#[serde($($serde)*)])? pub $field: $type,)+
            $($($(#[$note])* pub $other: $other_type,)+)?
        }

        impl $name {
            pub const KEYS: &[$crate::keys::Key] = {
                use $crate::keys::{Key, Shape::*};
                &[$(Key { name: stringify!($field), doc: concat!($($doc),+), ..$key }),+]
            };
            $(
                pub const SECTION: $crate::keys::Section =
                    $crate::keys::Section { what: $what, example: $example, keys: &[Self::KEYS] };
            )?
        }
    };
}
pub(crate) use keys;
