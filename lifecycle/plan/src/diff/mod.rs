//! What applying a plan would change.

mod keys;

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use usher_model::ids::StepName;
use usher_model::spec::{Kind, OnChange, Plan, Step, change_of_files};
use usher_model::text::printable;

use self::keys::Keys;

const HIDDEN: &str = "(hidden)";

/// Holds no value of `env`, and no file's content.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Diff {
    /// The keys that belong to no step.
    pub plan: Vec<Field>,
    /// By name; only those that change.
    pub steps: Vec<StepDiff>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StepDiff {
    pub step: StepName,
    pub kind: &'static str,
    pub action: Action,
    /// Empty for a step that is added, removed or replaced.
    pub fields: Vec<Field>,
}

/// A key whose value changes, with defaults filled in. `None` is a key that is not set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Field {
    pub key: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Action {
    Add,
    Remove,
    /// It becomes a step of another kind.
    Replace,
    /// The processes of a service or router are replaced.
    Roll,
    /// Its instances get new files, one at a time, and keep running.
    Reload,
    /// Instances are added, moved or stopped; those that stay keep running.
    Scale,
    /// A resource's `create` runs again, without `delete`.
    Recreate,
    /// Only settings change.
    Update,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Remove => "remove",
            Self::Replace => "replace",
            Self::Roll => "roll",
            Self::Reload => "reload",
            Self::Scale => "scale",
            Self::Recreate => "recreate",
            Self::Update => "update",
        }
    }

    fn between(old: &Step, new: &Step) -> Self {
        let unfollowed = new.follows.iter().filter(|(it, _)| !old.follows.contains_key(it));
        let change = unfollowed.map(|(_, how)| *how).chain(change_of_files(&old.files, &new.files));
        let change = change.max();
        match new.kind {
            _ if old.kind.name() != new.kind.name() => Self::Replace,
            Kind::Job(_) => Self::Update,
            Kind::Resource(_) if !old.runs_the_same(new) => Self::Recreate,
            _ if !old.runs_the_same(new) || change == Some(OnChange::Restart) => Self::Roll,
            _ if change.is_some() => Self::Reload,
            _ if (old.replicas, &old.nodes) != (new.replicas, &new.nodes) => Self::Scale,
            Kind::Service(_) | Kind::Resource(_) | Kind::Router(_) => Self::Update,
        }
    }
}

impl From<Action> for &str {
    fn from(action: Action) -> Self {
        action.name()
    }
}

/// Compares a checked plan with the one that is installed, if any is.
pub fn diff(installed: Option<&Plan>, new: &Plan) -> Diff {
    let names: BTreeSet<&StepName> =
        installed.iter().flat_map(|old| old.steps.keys()).chain(new.steps.keys()).collect();
    let step = |name: &StepName| {
        let before = installed.and_then(|plan| Some((plan, plan.steps.get(name)?)));
        let (kind, action, fields) = match (before, new.steps.get(name)) {
            (None, step) => (&step?.kind, Action::Add, Vec::new()),
            (Some((_, old)), None) => (&old.kind, Action::Remove, Vec::new()),
            (Some((plan, old)), Some(step)) => match Action::between(old, step) {
                Action::Replace => (&step.kind, Action::Replace, Vec::new()),
                action @ (Action::Add
                | Action::Remove
                | Action::Roll
                | Action::Reload
                | Action::Scale
                | Action::Recreate
                | Action::Update) => {
                    let fields = changes(&keys::of_step(plan, old), &keys::of_step(new, step));
                    (&step.kind, action, Some(fields).filter(|fields| !fields.is_empty())?)
                }
            },
        };
        Some(StepDiff { step: name.clone(), kind: kind.name(), action, fields })
    };
    Diff {
        plan: installed
            .map(|old| changes(&keys::of_plan(old), &keys::of_plan(new)))
            .unwrap_or_default(),
        steps: names.into_iter().filter_map(step).collect(),
    }
}

fn changes(old: &Keys, new: &Keys) -> Vec<Field> {
    let field = |key: &String| {
        let show = |value: &String| {
            if keys::is_secret(key) { HIDDEN.to_owned() } else { value.clone() }
        };
        Field { key: key.clone(), old: old.get(key).map(show), new: new.get(key).map(show) }
    };
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    keys.into_iter().filter(|key| old.get(*key) != new.get(*key)).map(field).collect()
}

impl Diff {
    /// This step's `env_file` has been edited on a node, so an apply rolls it.
    pub fn note_edited_env(&mut self, name: &StepName, kind: &Kind) {
        let at = self.steps.binary_search_by(|it| it.step.cmp(name)).unwrap_or_else(|at| {
            let (step, kind) = (name.clone(), kind.name());
            self.steps
                .insert(at, StepDiff { step, kind, action: Action::Roll, fields: Vec::new() });
            at
        });
        let step = &mut self.steps[at];
        if matches!(step.action, Action::Roll | Action::Reload | Action::Scale | Action::Update) {
            let [old, new] = [(); 2].map(|()| Some(HIDDEN.to_owned()));
            step.fields.push(Field { key: "content of env_file".to_owned(), old, new });
            step.action = Action::Roll;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.plan.is_empty() && self.steps.is_empty()
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, new] =
            [&self.old, &self.new].map(|value| value.as_deref().unwrap_or("(not set)"));
        let change = if old == new { "changed".to_owned() } else { format!("{old} -> {new}") };
        write!(f, "{}: {}", printable(&self.key), printable(&change.replace('\n', "\\n")))
    }
}

/// Whole lines.
impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return writeln!(f, "no changes");
        }
        self.plan.iter().try_for_each(|field| writeln!(f, "~ {field}"))?;
        for StepDiff { step, kind, action, fields } in &self.steps {
            let (mark, what) = match action {
                Action::Add => ('+', "is added"),
                Action::Remove => ('-', "is removed"),
                Action::Replace => ('!', "replaces a step of another kind"),
                Action::Roll => ('~', "rolls"),
                Action::Reload => ('~', "reloads, one instance at a time"),
                Action::Scale => ('~', "is scaled or moved; instances that stay keep running"),
                Action::Recreate => ('~', "is created again, without a delete"),
                Action::Update => ('~', "is updated; nothing restarts"),
            };
            writeln!(f, "{mark} {kind} {step} {what}")?;
            fields.iter().try_for_each(|field| writeln!(f, "    {field}"))?;
        }
        Ok(())
    }
}
