//! The pieces that several pages use. An element with a `data-key` or an `id` keeps its place in the
//! browser, and so any text that is selected in it, when others come and go around it.

use maud::{Markup, Render, html};
use usher_model::ids::UnitId;
use usher_proto::field::Timestamp;
use usher_proto::v1::Extent;

use super::View;
use crate::html::class;
use crate::output::words::{age, date, local, now, wall};
use crate::ui::route::{Place, Route, Scope};

/// Rows on one page of a list.
pub const PAGE: u32 = 50;

/// Its key, and its cells.
pub type Row<const N: usize> = (String, [Markup; N]);

/// A column that is empty in every row is left out.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = Row<N>>) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    let used = |column: &usize| rows.iter().any(|(_, cells)| !cells[*column].0.is_empty());
    let columns: Vec<_> = (0..N).filter(used).collect();
    html! {
        @if !rows.is_empty() {
            table.rows {
                thead { tr { @for &column in &columns { th scope="col" { (header[column]) } } } }
                tbody {
                    @for (key, cells) in &rows {
                        tr data-key=(key) {
                            @for &column in &columns { td data-key=(header[column]) { (cells[column]) } }
                        }
                    }
                }
            }
        }
    }
}

pub fn text(text: impl Render) -> Markup {
    text.render()
}

/// Only the label, if there is no such place.
pub fn link(place: Option<Place>, label: impl Render) -> Markup {
    match place {
        Some(place) => html! { a href=(place) { (label) } },
        None => label.render(),
    }
}

pub fn plan_link(name: &str) -> Markup {
    link(name.parse().ok().map(Place::Plan), name)
}

pub fn node_link(name: &str) -> Markup {
    link(name.parse().ok().map(Place::Node), name)
}

pub fn run_link(plan: &str, number: u64, label: impl Render) -> Markup {
    link(plan.parse().ok().map(|plan| Place::Run(plan, Some(number))), label)
}

/// To its log.
pub fn instance_link(id: &str) -> Markup {
    link(id.parse::<UnitId>().ok().map(Place::logs_of), id)
}

/// `PLAN/STEP`, to the step's place on its plan's page.
pub fn step_link(id: &str) -> Markup {
    html! { a href=[step_address(id)] { (id) } }
}

pub fn step_address(id: &str) -> Option<String> {
    let (plan, step) = id.split_once('/')?;
    Some(format!("{}#step-{step}", Place::Plan(plan.parse().ok()?)))
}

/// The time of day, with the date if it is long ago.
pub fn clock(time: Option<Timestamp>) -> Markup {
    let recent = wall(time).is_some_and(|time| now().since(time).as_secs() < 12 * 3600);
    let format = if recent { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" };
    html! { time title=(date(time)) { (local(time, format)) } }
}

/// In whole seconds, so that it does not flicker.
pub fn elapsed(time: Option<Timestamp>) -> Markup {
    let seconds = wall(time).map(|time| now().since(time).as_secs());
    html! { span.age { @match seconds { Some(few @ ..10) => { (few) "s" }, _ => (age(time)) } } }
}

pub fn command(view: &View<'_>, command: &str) -> Markup {
    html! {
        span.command {
            code { (view.caller.complete(command)) }
            button.copy type="button" aria-label={ "Copy " (command) } { "Copy" }
            @if !view.caller.may(command) { " " span.minor { "Add an operator's --tls-dir." } }
        }
    }
}

pub fn tally(count: u32, state: &str) -> Markup {
    html! { span.badge.(class(state)) { (count) " " (state) } }
}

/// How many rows are in each state. Each leads to those rows.
pub fn states(extent: &Extent, place: &Place, search: &str) -> Markup {
    html! {
        span.states {
            @for (state, &count) in &extent.states {
                @let words = search.split_whitespace().filter(|word| word != state).chain([state.as_str()]);
                a data-key=(state) href=(place.clone().searching(&Vec::from_iter(words).join(" "))) {
                    (tally(count, state))
                }
            }
        }
    }
}

pub fn filter(route: &Route, label: &str) -> Markup {
    html! {
        p #filter role="search" {
            input type="search" value=(route.search) maxlength="64" aria-label=(label) placeholder=(label)
                autocomplete="off" spellcheck="false";
        }
    }
}

pub fn pager(route: &Route, rows: u32) -> Markup {
    let pages = rows.div_ceil(PAGE).max(1);
    let to = |page| Route { page, ..route.clone() };
    html! {
        nav #pager aria-label="Pages" {
            @if pages > 1 || route.page > 1 {
                @if route.page > 1 { a data-key="back" href=(to((route.page - 1).min(pages))) { "← Previous" } }
                span data-key="place" { "Page " (route.page) " of " (pages) }
                @if route.page < pages { a data-key="on" href=(to(route.page + 1)) { "Next →" } }
            }
        }
    }
}

/// The way up from a page.
pub fn trail(scope: &Scope) -> Markup {
    html! {
        nav #trail aria-label="Above this page" {
            a href="/" { "Fleet" }
            @match scope {
                Scope::Fleet => {}
                Scope::Plan(plan) => { " / " (plan_link(plan.as_str())) }
                Scope::Node(node) => { " / " (node_link(node.as_str())) }
            }
        }
    }
}
