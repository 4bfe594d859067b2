//! From the tree to a plan, key by key. Reading goes on past an error, to report the others too.

mod fields;
mod files;
mod follows;
mod keys;
pub(crate) mod places;
mod probe;
mod resource;
mod router;
mod service;
mod step;
mod task;
mod value;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use usher_model::ids::{PlanName, StepId, StepName};
use usher_model::keys::Section;
use usher_model::spec::{Plan, Stage};

use self::fields::Fields;
pub(crate) use self::files::template_fault;
pub use self::keys::{balancer_from_flags, flag_name};
use self::places::{Places, Snippet, StagePlaces};
pub(crate) use self::service::cannot_overlap;
use self::value::Value;
use crate::contents::Library;
use crate::diagnostic::Problem;
use crate::report::{Finding, Report, Span, quote};
use crate::variables::{Variables, Vars};
use crate::yaml::{Content, Node};
use crate::{language, limits};

/// What every value is read with.
struct Reader<'a> {
    report: &'a Report,
    variables: Variables<'a>,
    library: &'a Library<'a>,
    /// Of the step that is being read.
    snippets: RefCell<Vec<Snippet>>,
}

/// The names that one part of a plan may give to refer to another.
struct Outline<'a> {
    name: Option<PlanName>,
    steps: BTreeMap<StepName, Declared<'a>>,
    stages: HashMap<String, usize>,
}

#[derive(Clone, Copy)]
struct Declared<'a> {
    group: Group,
    value: Value<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Group {
    Services,
    Jobs,
    Resources,
    Routers,
}

impl Group {
    const ALL: [(&str, Self); 4] = [
        ("services", Self::Services),
        ("jobs", Self::Jobs),
        ("resources", Self::Resources),
        ("routers", Self::Routers),
    ];

    fn section(self) -> &'static Section {
        match self {
            Self::Services => &language::SERVICE,
            Self::Jobs => &language::JOB,
            Self::Resources => &language::RESOURCE,
            Self::Routers => &language::ROUTER,
        }
    }
}

impl<'a> Reader<'a> {
    fn new(root: &Node, vars: &Vars, library: &'a Library<'a>, report: &'a Report) -> Self {
        Self {
            report,
            library,
            variables: variables(root, vars, report),
            snippets: RefCell::default(),
        }
    }

    fn top(&'a self, root: &'a Node) -> Option<Fields<'a>> {
        let key_span = root.entries().first().map_or(root.span, |entry| entry.key_span);
        Value { reader: self, key: "plan", key_span, node: root }.fields(&language::PLAN)
    }
}

/// `None` if and only if an error was reported.
pub(crate) fn plan(
    root: &Node,
    vars: &Vars,
    library: &Library<'_>,
    report: &Report,
) -> Option<(Plan, Places)> {
    read(&Reader::new(root, vars, library, report), root)
}

pub(crate) fn name(root: &Node, vars: &Vars) -> Option<PlanName> {
    let (report, library) = Default::default();
    let reader = Reader::new(root, vars, &library, &report);
    reader.top(root)?.read("name", Value::name)
}

/// Those of `vars` that the plan neither declares nor uses.
pub(crate) fn strangers(root: &Node, vars: &Vars) -> Vec<String> {
    let (report, library) = Default::default();
    let reader = Reader::new(root, vars, &library, &report);
    read(&reader, root);
    reader.variables.strangers().cloned().collect()
}

/// The plan's own `vars` that have a value, as written.
pub(crate) fn defaults(root: &Node) -> Vars {
    let vars = root.entries().iter().filter(|entry| &*entry.key == "vars");
    let written = vars.flat_map(|entry| entry.value.entries()).filter_map(|entry| {
        let Content::Text { text, .. } = &entry.value.content else { return None };
        Some((entry.key.to_string(), text.clone()))
    });
    written.collect()
}

fn read<'a>(reader: &'a Reader<'a>, root: &'a Node) -> Option<(Plan, Places)> {
    let (report, fields) = (reader.report, reader.top(root)?);
    for variable in fields.get("vars").iter().flat_map(|vars| vars.named("{version: 1.4.2}")) {
        if matches!(variable.node.content, Content::List(_) | Content::Map(_)) {
            variable.must_be::<()>(
                "text",
                "to share a list or a mapping, use an anchor under an `x-` key",
            );
        }
    }

    let name = fields.read("name", Value::name);
    let mut outline = Outline { name, steps: declared(fields)?, stages: HashMap::new() };
    let mut places = Places::default();
    let stages = stages(fields, &mut outline, &mut places)?;
    let rollback =
        fields.read("on_failure", |value| value.word(language::ON_FAILURE, [false, true]));
    let mut steps = BTreeMap::new();
    for (name, declared) in &outline.steps {
        if let Some((step, step_places)) = step::read(*declared, &outline) {
            steps.insert(name.clone(), Arc::new(step));
            places.steps.insert(name.clone(), step_places);
        }
    }
    // A value that was never reached may be the one that uses a `--var`.
    if !report.has_errors() {
        reader.variables.refuse_strangers();
    }
    let mut plan =
        Plan { name: outline.name?, stages, steps, rollback_on_failure: rollback == Some(true) };
    router::inherit_service_ports(&mut plan);
    (!report.has_errors()).then_some((plan, places))
}

fn variables<'a>(root: &Node, given: &Vars, report: &'a Report) -> Variables<'a> {
    let mut variables = Variables::new(given, report);
    let vars = root.entries().iter().filter(|entry| &*entry.key == "vars");
    for entry in vars.flat_map(|entry| entry.value.entries()) {
        let value = match &entry.value.content {
            Content::Empty => None,
            Content::Text { text, .. } => Some((text.as_str(), entry.value.span)),
            // Refused with the other values.
            Content::List(_) | Content::Map(_) => Some(("", entry.key_span)),
        };
        variables.declare(&entry.key, entry.key_span, value);
    }
    variables
}

fn declared(plan: Fields<'_>) -> Option<BTreeMap<StepName, Declared<'_>>> {
    let report = plan.value.reader.report;
    let mut steps: BTreeMap<StepName, Declared<'_>> = BTreeMap::new();
    for (key, group) in Group::ALL {
        let example = format!("{{NAME: {}}}", group.section().example);
        for value in plan.get(key).iter().flat_map(|steps| steps.named(&example)) {
            if value.key.starts_with("x-") {
                if !value.node.anchored && !value.node.entries().is_empty() {
                    value.has_no_effect(
                        "a key that starts with `x-` is not a step",
                        "rename it if it should run",
                    );
                }
                continue;
            }
            if steps.len() == limits::STEPS {
                let message = format!("the plan is over the limit of {} steps", limits::STEPS);
                return value.refuse(Problem::Limit, message, "split it into several plans");
            }
            if let Some(name) = value.parse_name(value.key, value.key_span)
                && let Some(first) = steps.insert(name, Declared { group, value })
            {
                report.add(
                    Finding::error(
                        Problem::Conflict,
                        format!("two steps are named {}", quote(value.key)),
                    )
                    .label(value.key_span, group.section().what)
                    .label(first.value.key_span, first.group.section().what)
                    .help("rename one: services, jobs, resources and routers share one namespace"),
                );
            }
        }
    }
    // Applying a file that was cut short would otherwise remove everything.
    if steps.is_empty() && !report.has_errors() {
        return plan.lacks("steps", "add `services`, `jobs`, `resources` or `routers`; to take a plan down, use `usher remove`");
    }
    Some(steps)
}

/// `None` if one has no name, since every step of that stage would be refused too.
fn stages(plan: Fields<'_>, outline: &mut Outline<'_>, places: &mut Places) -> Option<Vec<Stage>> {
    let items = plan.get("stages").map(Value::items).unwrap_or_default();
    if let Some(excess) = items.get(limits::STEPS) {
        let message = format!("the plan is over the limit of {} stages", limits::STEPS);
        return excess.refuse(Problem::Limit, message, "order steps with `needs` instead");
    }
    let mut stages = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let (title, gate) = match item.node.content {
            Content::Map(_) => {
                let fields = item.fields(&language::STAGE)?;
                (fields.get("name")?, fields.get("wait_for"))
            }
            Content::Empty | Content::Text { .. } | Content::List(_) => (*item, None),
        };
        let name = title.line()?;
        if name.len() > 100 {
            return title.must_be("a name of at most 100 bytes", "shorten it");
        }
        if let Some(first) = outline.stages.insert(name.clone(), index) {
            item.reader.report.add(
                Finding::error(Problem::Conflict, format!("two stages are named {}", quote(&name)))
                    .at(title.span())
                    .at(places.stages[first].name)
                    .help("rename or remove one"),
            );
        }
        if let Some(gate) = gate.filter(|_| index + 1 == items.len()) {
            gate.has_no_effect(
                "no stage comes after this one, and a run waits for every step",
                "remove it",
            );
        }
        let wait_for = gate.map(|gate| outline.steps_in(gate));
        stages.push(Stage {
            name,
            wait_for: wait_for.as_ref().map(|gate| gate.keys().cloned().collect()),
        });
        places
            .stages
            .push(StagePlaces { name: title.span(), wait_for: wait_for.unwrap_or_default() });
    }
    Some(stages)
}

impl Outline<'_> {
    /// The steps that a value lists, each with its place.
    fn steps_in(&self, list: Value<'_>) -> BTreeMap<StepName, Span> {
        let step = |item: Value<'_>| Some((self.step(item, item.text()?.trim())?, item.span()));
        list.items().into_iter().filter_map(step).collect()
    }

    /// The steps of this plan that `needs` lists, and those of others.
    fn needs_in(&self, list: Value<'_>) -> (BTreeMap<StepName, Span>, BTreeMap<StepId, Span>) {
        let (mut own, mut foreign) = (BTreeMap::new(), BTreeMap::new());
        for item in list.items() {
            let Some(text) = item.text() else { continue };
            let (text, span) = (text.trim(), item.span());
            if !text.contains('/') || text.contains([',', ' ']) {
                own.extend(self.step(item, text).map(|name| (name, span)));
            } else if let Some(id) = item.parse_name::<StepId>(text, span) {
                if Some(&id.plan) == self.name.as_ref() {
                    own.extend(self.step(item, id.step.as_str()).map(|name| (name, span)));
                } else {
                    foreign.insert(id, span);
                }
            }
        }
        (own, foreign)
    }

    fn step(&self, value: Value<'_>, text: &str) -> Option<StepName> {
        if let Some(name) = text.parse().ok().filter(|name| self.steps.contains_key(name)) {
            return Some(name);
        }
        let help = if text.contains([',', ' ']) {
            "write several steps as a list, as in `[db, cache]`".to_owned()
        } else if text.contains('/') {
            "only `needs` can name a step of another plan".to_owned()
        } else {
            let close = value.reader.report.suggest(text, self.steps.keys().map(StepName::as_str));
            close.unwrap_or_else(|| "add that step to the plan, or remove its name here".to_owned())
        };
        value.refuse(
            Problem::UnknownStep,
            format!("`{}` names an unknown step, {}", value.key, quote(text)),
            help,
        )
    }
}
