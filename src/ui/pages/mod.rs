//! What each page asks the leader, and how it is laid out.

mod concerns;
mod fleet;
mod lists;
mod logs;
mod parts;
mod plan;
mod run;
mod tables;

use std::time::Duration;

use maud::{DOCTYPE, Markup, html};
use tokio::time::timeout;
use usher_client::{Client, Error, Link, Patience};
use usher_proto::field::timestamp;
use usher_proto::v1::{GetOverviewRequest, GetOverviewResponse, List, Window};

use super::Caller;
use super::logs::Logs;
use super::route::{self, Place, Route, Scope};
use super::source::Outage;
use crate::html::finish;
use crate::output::words::{local, now};

/// Long enough to be sent from a standby to the leader.
const SEARCH: Patience = Patience::of(Duration::from_secs(1));
const ANSWER_DEADLINE: Duration = Duration::from_secs(30);

pub struct Pages {
    client: Client,
    logs: Logs,
    caller: Caller,
}

/// The leader's answer, with what was asked.
struct View<'a> {
    route: &'a Route,
    scope: Scope,
    caller: &'a Caller,
    all: GetOverviewResponse,
}

impl Pages {
    pub fn new(client: Client, caller: Caller) -> Self {
        Self { logs: Logs::new(client.clone()), client, caller }
    }

    pub async fn content(&self, route: &Route) -> Result<String, Outage> {
        let scope = match &route.place {
            Place::Fleet | Place::Search => Scope::Fleet,
            Place::List(_, scope) => scope.clone(),
            Place::Plan(plan) | Place::Run(plan, _) => Scope::Plan(plan.clone()),
            Place::Logs(step, _) => Scope::Plan(step.plan.clone()),
            Place::Node(node) => Scope::Node(node.clone()),
        };
        let view = match self.ask(&request(route, &scope)).await {
            Ok(all) => View { route, scope, caller: &self.caller, all },
            Err(error) if error.is_transient() => return Err(Outage::NoLeader(error.to_string())),
            Err(error) => return Ok(finish(&refusal(&error.to_string()))),
        };
        let content = match &route.place {
            Place::Fleet => fleet::page(&view),
            Place::Search => fleet::search(&view),
            Place::Node(node) => fleet::node(&view, node),
            Place::List(list, _) => lists::page(&view, *list),
            Place::Plan(name) => plan::page(&view, name),
            Place::Run(name, _) => run::page(&view, name),
            Place::Logs(step, whose) => logs::page(&view, &self.logs, step, *whose),
        };
        Ok(finish(&html! {
            div #warnings { @for warning in &view.all.warnings { p.warning { b { "Warning: " } (warning) } } }
            (content)
            footer #leader { "The leader is " (view.all.leader) ". Times are in " (local(timestamp(now()), "%Z")) "." }
        }))
    }

    async fn ask(&self, request: &GetOverviewRequest) -> Result<GetOverviewResponse, Error> {
        let call = |link: Link| async move { link.operator().get_overview(request.clone()).await };
        let answer = timeout(ANSWER_DEADLINE, self.client.redial(SEARCH).open(call)).await;
        match answer.map_err(|_| Error::NoLeader("it took a request and did not answer".into()))? {
            Err(Error::Refused(status)) if status.code() == tonic::Code::Unimplemented => {
                let why = "the leader runs an older usher, which has no live page; upgrade it";
                Err(Error::Refused(tonic::Status::unimplemented(why)))
            }
            answer => answer.map(|(_, all)| all),
        }
    }
}

fn request(route: &Route, scope: &Scope) -> GetOverviewRequest {
    let window = |list: List, search: &str, skip, limit| Window {
        list: list.into(),
        search: search.into(),
        skip,
        limit,
    };
    let first = |lists: &[(List, u32)], search| {
        lists.iter().map(|&(list, limit)| window(list, search, 0, limit)).collect()
    };
    let windows = match &route.place {
        Place::Fleet => first(&fleet::LISTS, ""),
        Place::Search => first(&fleet::SEARCHED, &route.search),
        Place::Node(_) => first(&fleet::OF_NODE, ""),
        Place::Plan(_) => first(&plan::LISTS, ""),
        Place::Run(..) => first(&run::LISTS, ""),
        Place::Logs(step, _) => {
            vec![window(List::Instances, &format!("{step}/"), 0, logs::MOST_INSTANCES)]
        }
        Place::List(list, _) => {
            let skip = (route.page - 1).saturating_mul(parts::PAGE);
            vec![window(*list, &route.search, skip, parts::PAGE)]
        }
    };
    GetOverviewRequest {
        plan: if let Scope::Plan(plan) = scope { plan.to_string() } else { String::new() },
        node: if let Scope::Node(node) = scope { node.to_string() } else { String::new() },
        windows,
        run: if let Place::Run(_, number) = route.place { Some(number.unwrap_or(0)) } else { None },
    }
}

/// What every address serves. It holds nothing of the fleet.
pub fn frame() -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "usher" }
            link rel="icon" href="/icon.svg";
            link rel="stylesheet" href="/page.css";
            link rel="stylesheet" href="/ui.css";
            script type="module" src="/ui.js" {}
            a.skip href="#content" { "Skip to the content" }
            header {
                nav aria-label="Fleet" {
                    a.home href="/" { "usher" }
                    @for list in [List::Plans, List::Instances, List::Nodes, List::Routers, List::Leases, List::Events] {
                        a href=(Place::List(list, Scope::Fleet)) { (route::title(list)) }
                    }
                    a href=(Place::Search) aria-keyshortcuts="/" { "Search" }
                }
                span #pulse {}
            }
            div #outage role="alert" {}
            main #content tabindex="-1" { noscript { "This page needs JavaScript." } }
            div #said role="status" {}
        }
    }
}

pub fn locked() -> Markup {
    html! {
        h1 { "This page needs its token" }
        p { "Open the link that " code { "usher ui" } " printed. Each launch has a new one." }
        p { "If someone shared this address with you, give it to your own " code { "usher ui" } " as an argument." }
    }
}

pub fn refusal(why: &str) -> Markup {
    html! {
        h1 { "Nothing to show" }
        p { (why) }
        p { a href="/" { "To the fleet" } }
    }
}
