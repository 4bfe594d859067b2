//! A step's logs.

use maud::{Markup, html};
use usher_model::ids::StepId;
use usher_proto::v1::List;
use usher_proto::v1::stream_logs_response::Content;

use super::View;
use super::parts::{command, filter, instance_link, trail};
use crate::output::words::local;
use crate::ui::logs::{LINES_KEPT, LINES_SEARCHED, Logs, Subject, Tail};
use crate::ui::route::{Place, Whose};

/// With more, one must be chosen: each is a stream from its node through the leader.
pub const MOST_INSTANCES: u32 = 20;

pub fn page(view: &View<'_>, logs: &Logs, step: &StepId, whose: Whose) -> Markup {
    let (route, instances) = (view.route, view.extent(List::Instances).rows);
    let (title, flag) = match whose {
        Whose::All => (step.to_string(), String::new()),
        Whose::Instance(serial) => (format!("{step}/{serial}"), format!(" --instance {serial}")),
        Whose::Run(run) => (format!("{step} in run {run}"), format!(" --run {run}")),
    };
    let subject = Subject { step: step.clone(), whose, filter: route.search.clone() };
    let crowded = instances > MOST_INSTANCES;
    html! {
        (trail(&view.scope))
        h1 { "Logs of " (title) }
        nav #whose .states aria-label="Instances" {
            @if crowded {
                a href=(Place::List(List::Instances, view.scope.clone()).searching(&format!("{step}/"))) {
                    "Choose one of its " (instances) " instances"
                }
            } @else {
                a data-key="all" href=(Place::Logs(step.clone(), Whose::All)) { "All instances" }
                @for it in &view.all.instances { span data-key=(it.id) { (instance_link(&it.id)) } }
            }
        }
        @if crowded && !matches!(whose, Whose::Instance(_)) {
            p.none { "The page reads the logs of at most " (MOST_INSTANCES) " instances at once." }
        } @else {
            (filter(route, "Only lines with this text"))
            (logs.read(subject, lines))
            p #kept .legend {
                "It keeps " (LINES_KEPT) " lines, and a filter looks " (LINES_SEARCHED) " lines back in each log."
            }
        }
        p #whole { "For all of it: " (command(view, &format!("usher logs {step}{flag}"))) }
    }
}

fn lines(tail: &Tail) -> Markup {
    html! {
        @if let Some(why) = &tail.refusal { p #refusal .warning { b { "No logs: " } (why) } }
        ol #log tabindex="0" aria-label="Lines, oldest first" {
            @for ((_, arrival), line) in &tail.lines {
                li data-key=(arrival) {
                    span.minor { (local(line.time, "%H:%M:%S%.3f ")) (line.instance) } " "
                    @match &line.content {
                        Some(Content::Line(text)) => span { (text) },
                        Some(Content::Error(why)) => b { "cannot be read from " (line.node) ": " (why) },
                        None => {}
                    }
                }
            }
        }
        p #held { "New lines are held back while you read. Scroll to the end, with nothing selected, to follow again." }
    }
}
