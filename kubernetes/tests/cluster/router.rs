//! The router, with no rights but those that `deploy/` gives it.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use usher_client::route::{Balancer, Targets};
use usher_kubernetes::router::{Publisher, Settings};
use usher_testkit::{Cluster, wait};

use crate::published::{A, B, Published, publisher, publisher_of, settings, targets};

#[tokio::test]
async fn an_endpoint_serves_drains_and_leaves_and_the_last_one_leaves_an_empty_set() {
    let cluster = Cluster::shared();
    let mut router = publisher(&cluster.router_namespace("life"));
    let web = Published { cluster: &cluster, namespace: "life" };
    for step in [
        Targets::default(),
        targets(&[A, B], &[]),
        targets(&[B], &[A]),
        targets(&[B], &[]),
        targets(&[""; 0], &[B]),
        Targets::default(),
    ] {
        router.apply(&step).await.unwrap();
        web.assert_holds(&step);
        let writes = web.writes();
        router.apply(&step).await.unwrap();
        assert_eq!(web.writes(), writes, "what already matched was written again");
    }
    let (service, slices) = (web.get("services/web"), web.slices());
    assert_eq!(
        (&service["spec"]["selector"], &service["spec"]["ports"][0]["port"]),
        (&Value::Null, &json!(80))
    );
    assert_eq!(slices.len(), 1);
    assert_eq!(slices[0]["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"], "usher");
    assert_eq!(slices[0]["metadata"]["ownerReferences"], Value::Null);

    router.release().await.unwrap();
    assert!(
        web.slices().is_empty()
            && web.get("endpoints/web").is_null()
            && web.get("services/web").is_null()
    );
}

#[tokio::test]
async fn slices_are_split_by_family_port_and_size_and_a_change_touches_only_its_own() {
    let cluster = Cluster::shared();
    let kubeconfig = cluster.router_namespace("split");
    let web = Published { cluster: &cluster, namespace: "split" };
    let mut all: Vec<String> =
        (1..=1050).map(|n| format!("198.18.{}.{}:80", n / 200, n % 200 + 1)).collect();
    all.extend(["[2001:db8::1]:80", "198.51.100.1:81"].map(String::from));
    let mut router = publisher(&kubeconfig);
    router.apply(&targets(&all, &[])).await.unwrap();
    web.assert_holds(&targets(&all, &[]));
    let mut sizes: Vec<usize> =
        web.slices().iter().map(|it| it["endpoints"].as_array().unwrap().len()).collect();
    sizes.sort();
    assert_eq!(sizes, [vec![1, 1, 50], vec![100; 10]].concat());

    let before = web.writes().len();
    router.apply(&targets(&all[1..], &[])).await.unwrap();
    assert_eq!(web.writes()[before..], ["update endpointslices", "update endpoints"]);

    let odd = format!("shop/9_{}", "X".repeat(61));
    publisher_of(&odd, settings(&kubeconfig)).apply(&targets(&[A], &[])).await.unwrap();
    assert!(!web.get(&format!("services/svc-9-{}", "x".repeat(57))).is_null());
}

#[tokio::test]
async fn the_cluster_mirrors_other_endpoints_but_not_ours_and_stops_for_those_handed_over() {
    let cluster = Cluster::shared();
    let mut router = publisher(&cluster.router_namespace("mirror"));
    let web = Published { cluster: &cluster, namespace: "mirror" };
    let ports = json!([{"name": "http", "port": 8080}]);
    let service = cluster.create(
        &web.path("services"),
        &json!({"metadata": {"name": "web"}, "spec": {"ports": ports}}),
    );
    let subsets = json!([{"addresses": [{"ip": "198.51.100.1"}], "ports": ports}]);
    let endpoints = cluster
        .create(&web.path("endpoints"), &json!({"metadata": {"name": "web"}, "subsets": subsets}));
    wait::until("the Endpoints are mirrored", || web.slices().len() == 1);

    let wanted = targets(&[A], &[]);
    let fault = router.apply(&wanted).await.unwrap_err();
    assert!(fault.0.contains("app.kubernetes.io/managed-by=usher"), "{fault}");
    assert_eq!(web.writes(), ["create endpointslices"]);
    assert_eq!(web.get("endpoints/web"), endpoints);

    cluster.patch(
        &web.path("endpoints/web"),
        &json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "usher"}}}),
    );
    router.apply(&wanted).await.unwrap();
    wait::until("the mirror is gone", || web.slices().len() == 1);
    web.assert_holds(&wanted);
    assert_eq!(web.slices()[0]["ports"][0]["name"], "http");
    router.release().await.unwrap();
    assert_eq!(web.get("services/web"), service);
}

#[tokio::test]
async fn each_object_is_watched_and_repaired_by_itself_and_every_right_is_needed() {
    let cluster = Cluster::shared();
    let kubeconfig = cluster.router_namespace("drift");
    let web = Published { cluster: &cluster, namespace: "drift" };
    let wanted = targets(&[A], &[B]);
    publisher(&kubeconfig).apply(&wanted).await.unwrap();

    // Switched on where the Endpoints are already right.
    cluster.delete(&web.first_slice());
    let (mut router, before) = (publisher(&kubeconfig), web.writes().len());
    router.apply(&wanted).await.unwrap();
    assert_eq!(web.writes()[before..], ["create endpointslices"]);

    let slice = web.first_slice();
    let unlabel = |key: &str| json!({"metadata": {"labels": {key: null}}});
    for (path, patch, repair) in [
        (&slice, Value::Null, "create endpointslices"),
        (&slice, json!({"endpoints": [{"addresses": ["198.51.100.9"]}]}), "update endpointslices"),
        (&slice, unlabel("kubernetes.io/service-name"), "update endpointslices"),
        (&slice, unlabel("endpointslice.kubernetes.io/managed-by"), "update endpointslices"),
        (&web.path("endpoints/web"), json!({"subsets": []}), "update endpoints"),
        (&web.path("endpoints/web"), Value::Null, "create endpoints"),
        (&web.path("services/web"), json!({"spec": {"selector": {"a": "b"}}}), "update services"),
    ] {
        router.apply(&wanted).await.unwrap();
        let before = web.writes().len();
        if patch.is_null() {
            cluster.delete(path)
        } else {
            drop(cluster.patch(path, &patch))
        }
        wait::within("the router notices", router.changed()).await;
        router.apply(&wanted).await.unwrap();
        assert_eq!(web.writes()[before..], [repair], "after {patch}");
        web.assert_holds(&wanted);
    }

    router.release().await.unwrap();
    let used: BTreeSet<_> =
        cluster.calls("drift").into_iter().map(|call| (call.resource, call.verb)).collect();
    let role =
        cluster.get("/apis/rbac.authorization.k8s.io/v1/namespaces/drift/roles/usher-router");
    let mut granted = BTreeSet::new();
    for rule in role["rules"].as_array().unwrap() {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        granted.extend(
            rule["verbs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|verb| (text(&rule["resources"][0]), text(verb))),
        );
    }
    assert_eq!(used, granted);
}

#[tokio::test]
async fn objects_of_others_are_never_touched() {
    let cluster = Cluster::shared();
    let kubeconfig = cluster.router_namespace("others");
    let web = Published { cluster: &cluster, namespace: "others" };
    let foreign = [("web-usher-ipv4-8080-0", "elsewhere"), ("web-by-hand", "web")].map(|(name, service)| {
        let labels = json!({"kubernetes.io/service-name": service, "endpointslice.kubernetes.io/managed-by": "someone"});
        let slice = json!({"metadata": {"name": name, "labels": labels}, "addressType": "IPv4", "endpoints": []});
        (format!("endpointslices/{name}"), cluster.create(&web.path("endpointslices"), &slice))
    });
    let spec = json!({"selector": {"app": "pods"}, "ports": [{"port": 80}]});
    cluster.create(&web.path("services"), &json!({"metadata": {"name": "pods"}, "spec": spec}));
    let mut router = publisher(&kubeconfig);
    router.apply(&targets(&[A], &[])).await.unwrap();
    web.assert_holds(&targets(&[A], &[]));

    let writes = web.writes();
    for (service, settings, obstacle) in [
        ("shop/web", Settings { name: Some("pods".into()), ..settings(&kubeconfig) }, "selector"),
        ("blog/web", settings(&kubeconfig), "already publishes shop/web"),
    ] {
        let mut intruder = publisher_of(service, settings);
        assert!(intruder.apply(&targets(&[B], &[])).await.unwrap_err().0.contains(obstacle));
        intruder.release().await.unwrap();
    }
    assert_eq!(web.writes(), writes);
    router.release().await.unwrap();
    for (resource, slice) in foreign {
        assert_eq!(web.get(&resource), slice);
    }
}

#[tokio::test]
async fn two_routers_that_write_at_once_get_past_their_conflicts_without_duplicates() {
    let cluster = Cluster::shared();
    let kubeconfig = cluster.router_namespace("twins");
    let web = Published { cluster: &cluster, namespace: "twins" };
    let (mut one, mut other) = (publisher(&kubeconfig), publisher(&kubeconfig));
    for step in [
        targets(&[A], &[]),
        targets(&[A, B], &[]),
        targets(&[B], &[A]),
        targets(&["198.51.100.3:81"], &[]),
    ] {
        let settle = async |router: &mut Publisher| {
            wait::ok_async("the router gets through", async || router.apply(&step).await).await;
        };
        tokio::join!(settle(&mut one), settle(&mut other));
        web.assert_holds(&step);
    }
}

#[tokio::test]
async fn refused_credentials_and_addresses_are_faults_until_they_are_mended() {
    let cluster = Cluster::shared();
    let good = cluster.router_namespace("refused");
    let web = Published { cluster: &cluster, namespace: "refused" };
    let (path, wanted) = (good.with_extension("rotated"), targets(&[A], &[]));
    let mut router = publisher(&path);
    assert!(router.apply(&wanted).await.unwrap_err().0.contains(&*path.to_string_lossy()));
    fs::copy(cluster.kubeconfig_with("expired", "refused"), &path).unwrap();
    assert!(router.apply(&wanted).await.unwrap_err().0.contains("credentials"));
    fs::copy(&good, &path).unwrap();
    router.apply(&wanted).await.unwrap();

    let mut elsewhere =
        publisher_of("shop/web", Settings { namespace: Some("default".into()), ..settings(&good) });
    assert!(elsewhere.apply(&wanted).await.unwrap_err().0.contains("forbidden"));

    let fault = router.apply(&targets(&[B, "127.0.0.1:8080"], &[])).await.unwrap_err();
    assert!(fault.0.contains("127.0.0.1:8080"), "{fault}");
    web.assert_holds(&targets(&[B], &[]));
    router.apply(&targets(&[B], &["127.0.0.1:8080"])).await.unwrap();
}
