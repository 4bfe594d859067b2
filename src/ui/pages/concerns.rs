//! What needs a person, what is in trouble, and what is merely under way.

use maud::{Markup, html};
use usher_proto::v1::{Concern, Extent};

use super::View;
use super::parts::{clock, command, elapsed, node_link, plan_link, run_link, step_link};

/// The leader's word, and the class and words for it.
const URGENCIES: [(&str, &str, &str); 3] = [
    ("person", "you", "waiting for you"),
    ("trouble", "bad", "in trouble"),
    ("progress", "busy", "under way"),
];

pub fn tallies(extent: &Extent) -> Markup {
    html! {
        span.states {
            @for (urgency, class, words) in URGENCIES {
                @if let Some(count) = extent.states.get(urgency) {
                    span.badge.(class) data-key=(urgency) { (count) " " (words) }
                }
            }
        }
    }
}

pub fn cards(view: &View<'_>) -> Markup {
    html! { ul.cards { @for concern in &view.all.concerns { (card(view, concern)) } } }
}

fn card(view: &View<'_>, concern: &Concern) -> Markup {
    let Concern { plan, step, router, node, since, .. } = concern;
    let (_, class, words) =
        URGENCIES.into_iter().find(|it| it.0 == concern.urgency).unwrap_or(URGENCIES[1]);
    let service = format!("{plan}/{step}");
    html! {
        li.card.(class) data-key={ (service) " " (router) " " (node) " " (concern.remedies.first().map_or("", |it| &it.purpose)) } {
            p {
                span.badge.(class) { (words) } " "
                b {
                    @if !node.is_empty() { "node " (node_link(node)) }
                    @else if !router.is_empty() { "router " (router) " of " (step_link(&service)) }
                    @else if !step.is_empty() { (step_link(&service)) }
                    @else { (plan_link(plan)) }
                }
                @if concern.run > 0 { ", " (run_link(plan, concern.run, format!("run {}", concern.run))) }
            }
            p.why {
                i { "Waiting for " } span { (concern.waiting_for) }
                ", " i { "because " } span { (concern.because) }
                @if since.is_some() {
                    ", " i { "since " } (clock(*since)) @if concern.or_earlier { " or earlier" }
                    " (" (elapsed(*since)) ")"
                }
            }
            @for it in &concern.remedies { p { (it.purpose) ": " (command(view, &it.command)) } }
        }
    }
}
