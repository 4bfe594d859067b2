//! The address of each page.

use std::fmt;
use std::str::FromStr;

use usher_model::ids::{NodeName, PlanName, StepId, UnitId};
use usher_proto::v1::List;

/// The lists that have a page of their own: each one's path, and its title.
const LISTS: [(List, &str, &str); 10] = [
    (List::Concerns, "concerns", "Waits and trouble"),
    (List::Plans, "plans", "Plans"),
    (List::Steps, "steps", "Steps"),
    (List::Drains, "drains", "Drains"),
    (List::Instances, "instances", "Instances"),
    (List::Nodes, "nodes", "Nodes"),
    (List::Routers, "routers", "Routers"),
    (List::Leases, "leases", "Leases"),
    (List::Events, "events", "Events"),
    (List::Runs, "runs", "Runs"),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub place: Place,
    pub search: String,
    /// Counted from 1.
    pub page: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Fleet,
    Search,
    List(List, Scope),
    Plan(PlanName),
    Node(NodeName),
    /// With no number, whichever is the latest.
    Run(PlanName, Option<u64>),
    Logs(StepId, Whose),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Fleet,
    Plan(PlanName),
    Node(NodeName),
}

/// Which of a step's logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Whose {
    All,
    /// By its serial.
    Instance(u64),
    Run(u64),
}

pub fn title(list: List) -> &'static str {
    LISTS.iter().find(|(it, ..)| *it == list).map_or("", |(.., title)| title)
}

pub fn slug(list: List) -> &'static str {
    LISTS.iter().find(|(it, ..)| *it == list).map_or("", |(_, slug, _)| slug)
}

impl Place {
    pub fn logs_of(UnitId { step, serial }: UnitId) -> Self {
        Self::Logs(step, Whose::Instance(serial))
    }

    pub fn searching(self, search: &str) -> Route {
        Route { place: self, search: search.to_owned(), page: 1 }
    }

    fn parse(path: &str) -> Option<Self> {
        let list = |slug: &str| LISTS.iter().find(|(_, it, _)| *it == slug).map(|(list, ..)| *list);
        let is_of_plan = |list: &List| matches!(list, List::Steps | List::Drains | List::Runs);
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        Some(match parts[..] {
            [] => Self::Fleet,
            ["search"] => Self::Search,
            [slug] => Self::List(list(slug).filter(|it| !is_of_plan(it))?, Scope::Fleet),
            ["plans", plan] => Self::Plan(plan.parse().ok()?),
            ["nodes", node] => Self::Node(node.parse().ok()?),
            ["plans", plan, slug] => Self::List(list(slug)?, Scope::Plan(plan.parse().ok()?)),
            ["nodes", node, slug @ ("instances" | "events" | "concerns")] => {
                Self::List(list(slug)?, Scope::Node(node.parse().ok()?))
            }
            ["plans", plan, "runs", "latest"] => Self::Run(plan.parse().ok()?, None),
            ["plans", plan, "runs", run] => Self::Run(plan.parse().ok()?, Some(run.parse().ok()?)),
            ["plans", plan, "logs", step, ref rest @ ..] => {
                let whose = match rest {
                    [] => Whose::All,
                    [serial] => Whose::Instance(serial.parse().ok()?),
                    ["runs", run] => Whose::Run(run.parse().ok()?),
                    _ => return None,
                };
                Self::Logs(StepId { plan: plan.parse().ok()?, step: step.parse().ok()? }, whose)
            }
            _ => return None,
        })
    }
}

/// No name has a character that a path must escape.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fleet => f.write_str("/"),
            Self::Search => f.write_str("/search"),
            Self::List(list, Scope::Fleet) => write!(f, "/{}", slug(*list)),
            Self::List(list, Scope::Plan(plan)) => write!(f, "/plans/{plan}/{}", slug(*list)),
            Self::List(list, Scope::Node(node)) => write!(f, "/nodes/{node}/{}", slug(*list)),
            Self::Plan(plan) => write!(f, "/plans/{plan}"),
            Self::Node(node) => write!(f, "/nodes/{node}"),
            Self::Run(plan, None) => write!(f, "/plans/{plan}/runs/latest"),
            Self::Run(plan, Some(run)) => write!(f, "/plans/{plan}/runs/{run}"),
            Self::Logs(StepId { plan, step }, whose) => {
                write!(f, "/plans/{plan}/logs/{step}")?;
                match whose {
                    Whose::All => Ok(()),
                    Whose::Instance(serial) => write!(f, "/{serial}"),
                    Whose::Run(run) => write!(f, "/runs/{run}"),
                }
            }
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs((!self.search.is_empty()).then_some(("q", &self.search)));
        query.extend_pairs((self.page > 1).then(|| ("page", self.page.to_string())));
        match query.finish().as_str() {
            "" => write!(f, "{}", self.place),
            query => write!(f, "{}?{query}", self.place),
        }
    }
}

/// A path with its query, or a whole link.
impl FromStr for Route {
    type Err = String;

    fn from_str(link: &str) -> Result<Self, String> {
        let unknown = || "there is no such page; a plan's is /plans/NAME".to_owned();
        let uri: http::Uri = link.parse().map_err(|_| unknown())?;
        let place = Place::parse(uri.path()).filter(|_| uri.path().starts_with('/'));
        let mut route = place.ok_or_else(unknown)?.searching("");
        for (key, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            match &*key {
                "q" => route.search = value.into(),
                "page" => {
                    route.page = value.parse().ok().filter(|page| *page > 0).ok_or_else(unknown)?
                }
                _ => {}
            }
        }
        Ok(route)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_reads_back() {
        for path in [
            "/",
            "/search?q=%3Cb%3E+%26+%C3%A9",
            "/nodes?q=zone%3Da&page=3",
            "/nodes/a.example/instances",
            "/plans/runs/runs",
            "/plans/shop/runs/latest",
            "/plans/shop/runs/7?page=2",
            "/plans/shop/logs/runs",
            "/plans/shop/logs/web/12",
            "/plans/shop/logs/web/runs/3",
        ] {
            assert_eq!(path.parse::<Route>().unwrap().to_string(), path);
        }
    }

    #[test]
    fn a_shared_link_loses_its_host_and_its_token() {
        let route: Route = "http://127.0.0.1:1/plans/shop?q=web#token=secret".parse().unwrap();
        assert_eq!(route.to_string(), "/plans/shop?q=web");
    }

    #[test]
    fn what_names_no_page_is_refused() {
        for path in
            ["", "shop", "/steps", "/plans/..", "/plans/a/runs/x", "/nodes?page=0", "/nodes/a/runs"]
        {
            assert!(path.parse::<Route>().is_err(), "{path}");
        }
    }
}
