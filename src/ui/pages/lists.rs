//! A list: its first rows within a page, or all of them on pages of their own.

use maud::{Markup, html};
use usher_proto::v1::{Extent, List};

use super::parts::{filter, pager, states, trail};
use super::{View, concerns, plan, tables};
use crate::ui::route::{Place, Scope, slug, title};

pub fn page(view: &View<'_>, list: List) -> Markup {
    let (route, extent) = (view.route, view.extent(list));
    html! {
        (trail(&view.scope))
        h1 {
            (title(list))
            @match &view.scope {
                Scope::Fleet => {}
                Scope::Plan(plan) => { " of " (plan) }
                Scope::Node(node) => { " on " (node) }
            }
        }
        (filter(route, "Only rows with all of these words"))
        p #extent { span.count { (extent.rows) " found" } (tallies(view, list)) }
        div #rows { (rows(view, list).1) }
        (pager(route, extent.rows))
    }
}

/// With `none` to say so if it has no row. If that is empty, an empty list is left out.
pub fn section(view: &View<'_>, list: List, none: &str) -> Markup {
    let (extent, (shown, rows)) = (view.extent(list), rows(view, list));
    let whole = Place::List(list, view.scope.clone()).searching(&view.route.search);
    html! {
        @if shown > 0 || !none.is_empty() {
            section id=(slug(list)) {
                div.heading { h2 { a href=(whole) { (title(list)) } } (tallies(view, list)) }
                @if shown == 0 { p.none { (none) } }
                (rows)
                @if extent.rows as usize > shown {
                    p.more data-key="more" { a href=(whole) { "All " (extent.rows) " →" } }
                }
            }
        }
    }
}

fn tallies(view: &View<'_>, list: List) -> Markup {
    match list {
        List::Concerns => concerns::tallies(&view.extent(list)),
        _ => states(&view.extent(list), &Place::List(list, view.scope.clone()), &view.route.search),
    }
}

/// With how many they are.
fn rows(view: &View<'_>, list: List) -> (usize, Markup) {
    let all = &view.all;
    match list {
        List::Concerns => (all.concerns.len(), concerns::cards(view)),
        List::Plans => (all.plans.len(), tables::plans(&all.plans)),
        List::Steps => (all.steps.len(), plan::steps(view)),
        List::Drains => (all.drains.len(), plan::drains(&all.drains)),
        List::Instances => (all.instances.len(), tables::instances(&all.instances)),
        List::Nodes => (all.nodes.len(), tables::nodes(&all.nodes, &all.instances_on)),
        List::Routers => (all.routers.len(), tables::routers(&all.routers)),
        List::Leases => (all.leases.len(), tables::leases(&all.leases)),
        List::Events => (all.events.len(), tables::events(&all.events)),
        List::Runs => (all.runs.len(), tables::runs(&all.runs)),
        List::Unspecified => (0, html! {}),
    }
}

impl View<'_> {
    pub(super) fn extent(&self, list: List) -> Extent {
        self.all.extents.iter().find(|it| it.list() == list).cloned().unwrap_or_default()
    }
}
