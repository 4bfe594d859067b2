//! The plan's graph as SVG: a band for each stage, and in it a column for each depth of `needs`.

use std::collections::{BTreeMap, HashMap, HashSet};

use maud::{Markup, html};
use petgraph::algo::toposort;
use petgraph::graph::DiGraph;
use usher_model::text::list;
use usher_proto::v1::StepOutline;

const BOX_HEIGHT: usize = 58;
const ROW: usize = 74;
/// Between columns.
const GAP: usize = 52;
const PADDING: usize = 16;
/// Room for a stage's name.
const TOP: usize = 36;
/// Of a character in a box's monospace font.
const LETTER: usize = 8;
/// Room for any state and detail, so that no box moves when they change.
const LETTERS: usize = 20;

#[derive(Clone, Copy)]
struct Place {
    x: usize,
    y: usize,
    width: usize,
}

/// What a step's box says, besides its name.
#[derive(Default)]
pub struct Look {
    /// Empty if nothing is known of it.
    pub state: String,
    pub detail: String,
    pub critical: bool,
    pub link: Option<String>,
}

/// `critical` has the arrows of the critical path, each by the steps at its ends.
pub fn svg(
    steps: &[StepOutline],
    look: impl Fn(&StepOutline) -> Look,
    critical: &HashSet<(&str, &str)>,
) -> Markup {
    let foreign = foreign(steps);
    let mut steps: Vec<_> = foreign.iter().chain(steps).collect();
    let looks: HashMap<_, _> = steps.iter().map(|step| (step.name.as_str(), look(step))).collect();
    steps.sort_by_key(|step| step.level);
    let stages: Vec<_> = steps.chunk_by(|a, b| a.level == b.level).collect();
    let columns: Vec<_> = stages.iter().map(|stage| columns(stage)).collect();
    let rows = columns.iter().flatten().map(Vec::len).max().unwrap_or(0);
    let top = if steps.iter().any(|step| !step.stage.is_empty()) { TOP } else { PADDING / 2 };
    let height = top + rows * ROW;

    let (mut places, mut bands, mut x) = (HashMap::new(), Vec::new(), 0);
    for (index, (stage, columns)) in stages.iter().zip(columns).enumerate() {
        let (left, title) = (x, band_title(stage, index + 1 < stages.len()));
        x += PADDING;
        for mut column in columns {
            column.sort_by_key(|step| height_of_source(step, &places));
            let letters =
                column.iter().map(|step| step.name.len() + 2).max().unwrap_or(0).max(LETTERS);
            let width = letters * LETTER + PADDING;
            for (row, step) in column.iter().enumerate() {
                places.insert(step.name.as_str(), Place { x, y: top + row * ROW, width });
            }
            x += width + GAP;
        }
        let right = (x - GAP).max(left + PADDING + title.chars().count() * LETTER) + PADDING;
        if !title.is_empty() {
            bands.push(html! {
                rect.band x=(left) width=(right - left) height=(height) rx="8" {}
                text.minor x=(left + PADDING) y="22" { (title) }
            });
        }
        x = right + GAP / 2;
    }

    html! {
        div.graph tabindex="0" role="group" aria-label="The plan's steps in order" {
            svg width=(x) height=(height) {
                marker #tip viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8"
                    markerUnits="userSpaceOnUse" orient="auto" { path d="M0 0L8 4L0 8z" {} }
                @for band in bands { (band) }
                @for step in &steps { (arrows(step, &places, critical)) }
                @for step in &steps {
                    (step_box(step, places[step.name.as_str()], &looks[step.name.as_str()]))
                }
            }
        }
        p.legend {
            "An arrow leads to what " b { "needs" } " a step; a dashed one to what " b { "uses" }
            " it; a dotted one to its router."
        }
    }
}

/// The steps of other plans that these need, each in the first stage that does.
fn foreign(steps: &[StepOutline]) -> Vec<StepOutline> {
    let mut first = BTreeMap::<&String, &StepOutline>::new();
    for step in steps {
        for name in step.needs.iter().filter(|name| name.contains('/')) {
            let known = first.entry(name).or_insert(step);
            *known = if step.level < known.level { step } else { known };
        }
    }
    let outline = |(name, user): (&String, &StepOutline)| StepOutline {
        name: name.clone(),
        kind: "of another plan".into(),
        stage: user.stage.clone(),
        level: user.level,
        ..StepOutline::default()
    };
    first.into_iter().map(outline).collect()
}

fn band_title(stage: &[&StepOutline], has_gate: bool) -> String {
    let name = stage.first().map_or("", |step| &step.stage);
    let gate: Vec<_> = stage.iter().filter(|step| step.gate).map(|step| &step.name).collect();
    let own = stage.iter().filter(|step| !step.name.contains('/')).count();
    match gate.len() {
        _ if name.is_empty() => String::new(),
        count if has_gate && count > 0 && count < own => {
            format!("{name} (gate: {})", list(&gate))
        }
        _ => name.into(),
    }
}

/// Each step comes after all in its stage that it needs or uses. So does a router after its service,
/// unless the service needs the router.
fn columns<'a>(stage: &[&'a StepOutline]) -> Vec<Vec<&'a StepOutline>> {
    let depths = depths(stage, true).or_else(|| depths(stage, false));
    let depths = depths.unwrap_or_else(|| vec![0; stage.len()]);
    let mut columns = vec![Vec::new(); depths.iter().max().map_or(0, |deepest| deepest + 1)];
    for (&step, depth) in stage.iter().zip(depths) {
        columns[depth].push(step);
    }
    columns
}

/// `None` if there is a cycle.
fn depths(stage: &[&StepOutline], routes: bool) -> Option<Vec<usize>> {
    let mut graph = DiGraph::<(), ()>::new();
    let nodes: HashMap<_, _> = stage.iter().map(|step| (&step.name, graph.add_node(()))).collect();
    for step in stage {
        let before = step.needs.iter().chain(&step.uses).chain(routes.then_some(&step.service));
        for &before in before.filter_map(|name| nodes.get(name)) {
            graph.add_edge(before, nodes[&step.name], ());
        }
    }
    let mut depths = vec![0; stage.len()];
    for node in toposort(&graph, None).ok()? {
        for after in graph.neighbors(node) {
            depths[after.index()] = depths[after.index()].max(depths[node.index()] + 1);
        }
    }
    Some(depths)
}

/// Sorts a column so that its arrows seldom cross: by the highest box that leads to each step.
fn height_of_source(step: &StepOutline, places: &HashMap<&str, Place>) -> usize {
    let sources = step.needs.iter().chain(&step.uses).chain([&step.service]);
    sources
        .filter_map(|name| places.get(name.as_str()))
        .map(|place| place.y)
        .min()
        .unwrap_or(usize::MAX)
}

/// Those that lead to this step.
fn arrows(
    step: &StepOutline,
    places: &HashMap<&str, Place>,
    critical: &HashSet<(&str, &str)>,
) -> Markup {
    let needs = step.needs.iter().map(|from| (from, "needs"));
    let uses = step.uses.iter().map(|from| (from, "uses"));
    let to = step.name.as_str();
    html! {
        @for (from, kind) in needs.chain(uses).chain([(&step.service, "routes")]) {
            @if let Some(&start) = places.get(from.as_str()) {
                path.arrow.(kind).critical[critical.contains(&(from.as_str(), to))] d=(curve(start, places[to])) {
                    title { (to) " " (kind) " " (from) }
                }
            }
        }
    }
}

/// An arrow that skips a column runs in the gap below its row, so that no box hides it.
fn curve(start: Place, end: Place) -> String {
    let (y1, y2, bend) = (start.y + BOX_HEIGHT / 2, end.y + BOX_HEIGHT / 2, GAP / 2);
    let (x1, x2) = (start.x + start.width, end.x);
    if start.x == end.x {
        return format!("M{x1} {y1}C{0} {y1} {0} {y2} {x1} {y2}", x1 + bend);
    }
    if x2 > x1 && x2 - x1 < 3 * GAP {
        return format!("M{x1} {y1}C{0} {y1} {0} {y2} {x2} {y2}", x1.midpoint(x2));
    }
    let gap = end.y + (BOX_HEIGHT + ROW) / 2;
    if x2 > x1 {
        let (out, back) = (x1 + bend, x2 - bend);
        let (from, to) = (x1 + GAP, x2 - GAP);
        return format!(
            "M{x1} {y1}C{out} {y1} {out} {gap} {from} {gap}H{to}C{back} {gap} {back} {y2} {x2} {y2}"
        );
    }
    let (x1, x2) = (start.x, end.x + end.width / 2);
    let (out, from, bottom) = (x1 - bend, x1 - GAP, end.y + BOX_HEIGHT);
    format!(
        "M{x1} {y1}C{out} {y1} {out} {gap} {from} {gap}H{}Q{x2} {gap} {x2} {bottom}",
        x2 + PADDING
    )
}

fn step_box(step: &StepOutline, Place { x, y, width }: Place, look: &Look) -> Markup {
    let class = if look.state.is_empty() { "idle" } else { super::class(&look.state) };
    let drawn = html! {
        g.step.(class).critical[look.critical] transform={ "translate(" (x) " " (y) ")" } {
            rect width=(width) height=(BOX_HEIGHT) rx="6" {}
            text x="9" y="18" { (step.name) @if look.critical { " ★" } }
            text.minor x="9" y="34" { (step.kind) @if !look.detail.is_empty() { " · " (look.detail) } }
            text.state x="9" y="50" { (look.state) }
        }
    };
    match &look.link {
        Some(link) => html! { a href=(link) { (drawn) } },
        None => drawn,
    }
}
