//! The whole fleet, a search of it, and one node.

use maud::{Markup, html};
use usher_model::ids::NodeName;
use usher_proto::v1::List::{self, *};

use super::View;
use super::lists::section;
use super::parts::{filter, trail};
use crate::html::{badge, facts};
use crate::show::peers::{labels, node_notes};
use crate::ui::route::Scope;

pub const LISTS: [(List, u32); 6] =
    [(Concerns, 20), (Plans, 20), (Nodes, 10), (Routers, 10), (Leases, 10), (Events, 5)];
pub const SEARCHED: [(List, u32); 6] =
    [(Plans, 10), (Instances, 10), (Nodes, 10), (Routers, 10), (Leases, 10), (Events, 10)];
pub const OF_NODE: [(List, u32); 4] = [(Concerns, 5), (Nodes, 1), (Instances, 50), (Events, 10)];

pub fn page(view: &View<'_>) -> Markup {
    html! {
        h1 { "Fleet" }
        (section(view, Concerns, "Nothing is waiting, and usher knows of no trouble. It counts failed requests only during a release."))
        (section(view, Plans, "No plan is installed. Install one with `usher apply PLAN`."))
        (section(view, Nodes, "No node has joined. Start one with `usher agent --node NAME`."))
        (section(view, Routers, "No router is on record."))
        (section(view, Leases, "No lease is held."))
        (section(view, Events, ""))
    }
}

pub fn search(view: &View<'_>) -> Markup {
    html! {
        (trail(&Scope::Fleet))
        h1 { "Search" }
        (filter(view.route, "A name, an address, a state, a label"))
        @if view.all.extents.iter().all(|it| it.rows == 0) { p.none { "Nothing has all of those words." } }
        @for (list, _) in SEARCHED { (section(view, list, "")) }
    }
}

pub fn node(view: &View<'_>, name: &NodeName) -> Markup {
    let node = view.all.nodes.first().cloned().unwrap_or_default();
    html! {
        (trail(&Scope::Fleet))
        h1 { "Node " (name) " " (badge(&node.state)) }
        (facts([
            ("Address", node.address.clone()),
            ("Labels", labels(&node).join(", ")),
            ("Note", node_notes(&node).join("; ")),
        ]))
        (section(view, Concerns, ""))
        (section(view, Instances, "It runs nothing."))
        (section(view, Events, ""))
    }
}
