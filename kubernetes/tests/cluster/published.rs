//! A router of `shop/web`, and what it has published. The addresses are only data: nothing
//! connects to them.

use std::net::SocketAddr;
use std::path::Path;

use serde_json::Value;
use usher_client::route::Targets;
use usher_kubernetes::router::{Publisher, Settings};
use usher_testkit::{Cluster, endpoints};

pub const A: &str = "198.51.100.1:8080";
pub const B: &str = "198.51.100.2:8080";

pub fn settings(kubeconfig: &Path) -> Settings {
    Settings {
        namespace: None,
        name: None,
        service_port: None,
        kubeconfig: Some(kubeconfig.display().to_string()),
        context: None,
    }
}

pub fn publisher(kubeconfig: &Path) -> Publisher {
    publisher_of("shop/web", settings(kubeconfig))
}

pub fn publisher_of(service: &str, settings: Settings) -> Publisher {
    Publisher::new(settings, &service.parse().unwrap(), "").unwrap()
}

pub fn targets(serving: &[impl AsRef<str>], draining: &[&str]) -> Targets {
    let serving: Vec<_> = serving.iter().map(|it| it.as_ref().parse().unwrap()).collect();
    let draining: Vec<_> = draining.iter().map(|it| it.parse().unwrap()).collect();
    Targets { serving: endpoints(&serving), draining: endpoints(&draining) }
}

#[derive(Clone, Copy)]
pub struct Published<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
}

impl Published<'_> {
    /// `resource` may go on with a name or a query.
    pub fn path(self, resource: &str) -> String {
        let api = if resource.starts_with("endpointslices") {
            "apis/discovery.k8s.io/v1"
        } else {
            "api/v1"
        };
        format!("/{api}/namespaces/{}/{resource}", self.namespace)
    }

    pub fn get(self, resource: &str) -> Value {
        self.cluster.get(&self.path(resource))
    }

    /// All that a proxy would use, whoever manages them.
    pub fn slices(self) -> Vec<Value> {
        self.cluster.list(&self.path("endpointslices?labelSelector=kubernetes.io/service-name=web"))
    }

    pub fn first_slice(self) -> String {
        self.path(&format!(
            "endpointslices/{}",
            self.slices()[0]["metadata"]["name"].as_str().unwrap()
        ))
    }

    pub fn writes(self) -> Vec<String> {
        let calls = self.cluster.calls(self.namespace).into_iter();
        calls
            .filter(|call| call.is_write())
            .map(|call| format!("{} {}", call.verb, call.resource))
            .collect()
    }

    /// Requires the slices and the Endpoints to hold just these, each once.
    #[track_caller]
    pub fn assert_holds(self, targets: &Targets) {
        let ready = targets.serving.keys().map(|address| (*address, true));
        let mut expected: Vec<_> =
            ready.chain(targets.draining.keys().map(|address| (*address, false))).collect();
        let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let address = |ip: &Value, holder: &Value| {
            SocketAddr::new(
                ip.as_str().unwrap().parse().unwrap(),
                holder["ports"][0]["port"].as_u64().unwrap() as u16,
            )
        };
        let (mut sliced, mut listed) = (Vec::new(), Vec::new());
        for slice in self.slices() {
            for endpoint in each(&slice["endpoints"]) {
                let is = |condition: &str| endpoint["conditions"][condition].as_bool().unwrap();
                assert_eq!([is("serving"), !is("terminating")], [is("ready"); 2]);
                sliced.push((address(&endpoint["addresses"][0], &slice), is("ready")));
            }
        }
        for subset in each(&self.get("endpoints/web")["subsets"]) {
            for (key, ready) in [("addresses", true), ("notReadyAddresses", false)] {
                listed.extend(
                    each(&subset[key]).iter().map(|it| (address(&it["ip"], &subset), ready)),
                );
            }
        }
        [&mut expected, &mut sliced, &mut listed].into_iter().for_each(|list| list.sort());
        assert_eq!(sliced, expected, "the slices");
        assert_eq!(listed, expected, "the Endpoints");
    }
}
