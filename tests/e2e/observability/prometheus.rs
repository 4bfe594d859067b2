//! A real Prometheus that scrapes a fleet, with the alerts that usher ships.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde_json::{Value, json};
use usher_testkit::{address, http, tool_path, wait};

use crate::harness::Fleet;

pub const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/monitoring/alerts.yaml");

#[derive(Debug)]
pub struct Sample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

pub struct Prometheus(SocketAddr);

impl Prometheus {
    pub fn start(fleet: &Fleet, targets: &[SocketAddr]) -> Self {
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [ALERTS],
            "scrape_configs": [{"job_name": "usher", "static_configs": [{"targets": targets}]}],
        });
        fleet.write("prometheus.yaml", &config.to_string());
        let (listen, mut command) = (address(), fleet.program(tool_path("prometheus")));
        command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb"]);
        fleet.spawn_as("prometheus", command.arg(format!("--web.listen-address={listen}")));
        Self(listen)
    }

    fn query(&self, query: &str) -> Result<Vec<Sample>, String> {
        let query: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer = http::get(self.0, &format!("/api/v1/query?query={query}"));
        let body = answer.map_err(|error| error.to_string())?.body;
        let answer: Value = serde_json::from_str(&body).map_err(|_| body.clone())?;
        let samples = answer["data"]["result"].as_array().ok_or(body)?.iter().map(|it| Sample {
            labels: serde_json::from_value(it["metric"].clone()).unwrap(),
            value: it["value"][1].as_str().unwrap().parse().unwrap(),
        });
        Ok(samples.collect())
    }

    /// Waits until the query gives something.
    #[track_caller]
    pub fn finds(&self, query: &str) -> Vec<Sample> {
        let found = |it: &Result<Vec<Sample>, _>| it.as_ref().is_ok_and(|it| !it.is_empty());
        wait::matching(query, || self.query(query), found).unwrap()
    }

    /// Waits until the query gives this one value.
    #[track_caller]
    pub fn sees(&self, query: &str, value: u32) {
        let values = || Some(self.query(query).ok()?.iter().map(|it| it.value).collect());
        wait::equal(&format!("{query} is {value}"), Some(vec![f64::from(value)]), values);
    }
}
