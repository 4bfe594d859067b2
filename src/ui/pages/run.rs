//! One run: its evidence, its waterfall, and the runs around it.

use maud::{Markup, html};
use usher_model::ids::{PlanName, StepId};
use usher_proto::v1::{List, Run};

use super::View;
use super::lists::section;
use super::parts::{PAGE, command, link, pager, run_link, trail};
use crate::html::plain;
use crate::output::words::now;
use crate::show::release;
use crate::show::run::{Detail, evidence};
use crate::timeline::Timeline;
use crate::timeline::html::{outcome, plan, summary, waterfall};
use crate::ui::route::{Place, Whose};

pub const LISTS: [(List, u32); 1] = [(List::Runs, 20)];

pub fn page(view: &View<'_>, name: &PlanName) -> Markup {
    let Some(run) = &view.all.run else { return html! {} };
    let timeline = Timeline::new(run, now());
    let first = (view.route.page as usize - 1).saturating_mul(PAGE as usize);
    let waits = run.actions.iter().flat_map(|action| &action.waits);
    html! {
        (trail(&view.scope))
        h1 { span.title { (name) ": run " (run.number) } " " (outcome(run)) }
        (summary(&timeline))
        div #notes {
            @for [given, what] in release::commands(run, waits) {
                p.card.you { span.badge.you { "waiting for you" } " " (command(view, &given)) " " (what) }
            }
            @for doubt in run.actions.iter().filter(|_| run.state == "succeeded").filter_map(release::doubt) {
                p.warning { b { "Warning: " } (doubt) }
            }
            @if run.rolled_back_by != 0 {
                p { (run_link(&run.plan, run.rolled_back_by, format!("Run {}", run.rolled_back_by))) " is its rollback." }
            }
        }
        (failure(view, name, run))
        section #timeline {
            h2 { "Timeline" }
            (waterfall(&timeline, first..first.saturating_add(PAGE as usize)))
            (pager(view.route, run.actions.len().try_into().unwrap_or(u32::MAX)))
        }
        @if !view.all.outline.is_empty() { section #graph { h2 { "Order" } (plan(&timeline, &view.all.outline)) } }
        (section(view, List::Runs, ""))
    }
}

fn failure(view: &View<'_>, plan: &PlanName, run: &Run) -> Markup {
    let evidence = plain(&evidence(run, Detail::Full));
    let failed = run.actions.iter().filter(|action| action.state == "failed");
    let failed =
        failed.filter_map(|it| Some(StepId { plan: plan.clone(), step: it.step.parse().ok()? }));
    html! {
        @if !evidence.is_empty() {
            section #evidence {
                h2 { "Evidence" }
                pre tabindex="0" { (evidence) }
                @if view.caller.is_viewer() { p.minor { "A viewer is not shown what commands wrote." } }
                @for step in failed {
                    p { (link(Some(Place::Logs(step.clone(), Whose::Run(run.number))), format!("All that {step} wrote in this run"))) }
                }
            }
        }
    }
}
