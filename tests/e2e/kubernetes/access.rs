//! Reaching a cluster through a proxy, and with an OIDC token.

use serde_json::{Value, json};
use usher_testkit::{Cluster, Process, port, tool};

use crate::harness::Fleet;

/// Returns the servers, the address of the proxy and that of the issuer.
fn gateway(cluster: &Cluster) -> (Process, String, String) {
    let (url, [proxy, issuer]) = (cluster.url(""), [port(), port()].map(|it| it.to_string()));
    let mut python = tool("python3");
    python.current_dir(cluster.path("")).args(["-c", include_str!("gateway.py")]);
    python.args([url.rsplit(':').next().unwrap(), &proxy, &issuer, Cluster::ID_TOKEN]);
    let servers = Process::spawn("gateway", &mut python);
    servers.wait_for_log("listening");
    (servers, format!("http://127.0.0.1:{proxy}"), format!("https://127.0.0.1:{issuer}"))
}

fn kubeconfig(cluster: &Cluster, namespace: &str) -> Value {
    cluster.create_namespace(namespace);
    serde_json::from_slice(&std::fs::read(cluster.kubeconfig(namespace)).unwrap()).unwrap()
}

/// Installs a ConfigMap of this name, with the kubeconfig of the same name.
fn step(fleet: &Fleet, name: &str, kubeconfig: &str, env: Value) -> Value {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    let manifests = format!("{name}.json");
    fleet.write(&manifests, &object.to_string());
    json!({"kubernetes": {"manifests": manifests, "kubeconfig": kubeconfig}, "env": env})
}

#[test]
fn the_proxy_is_that_of_the_kubeconfig_or_else_that_of_the_environment() {
    let (cluster, fleet) = (Cluster::shared(), Fleet::start());
    fleet.agent("a");
    let (servers, proxy, _) = gateway(&cluster);
    let direct = kubeconfig(&cluster, "proxied");
    let write = |name: &str, host: &str, proxy_url: Option<&str>| {
        let mut file = direct.clone();
        let server = &mut file["clusters"][0]["cluster"];
        server["server"] = cluster.url("").replace("127.0.0.1", host).into();
        (server["tls-server-name"], server["proxy-url"]) = ("127.0.0.1".into(), proxy_url.into());
        fleet.write(name, &file.to_string());
    };
    write("stated", "stated.test", Some(&proxy));
    write("environment", "environment.test", None);
    // This is loopback too, but is not spelled as the addresses that are never proxied are.
    write("excepted", "127.1", None);
    write("local", "127.0.0.1", None);
    let env = json!({"HTTPS_PROXY": proxy, "NO_PROXY": "stated.test, ,127.1,"});
    let names = ["stated", "environment", "excepted", "local"];
    let steps: Value =
        names.iter().map(|name| (*name, step(&fleet, name, name, env.clone()))).collect();
    fleet.apply(&json!({"name": "proxied", "resources": steps}).to_string());

    for name in names {
        assert!(!cluster.get(&format!("/api/v1/namespaces/proxied/configmaps/{name}")).is_null());
    }
    let hosts = ["stated.test", "environment.test", "127.1", "127.0.0.1"];
    let tunnelled = hosts.map(|host| servers.stdout().contains(&format!("tunnel to {host}")));
    assert_eq!(tunnelled, [true, true, false, false]);
}

#[test]
fn an_expired_oidc_token_is_renewed_once_for_all_tasks_and_stored() {
    let (cluster, fleet) = (Cluster::shared(), Fleet::start());
    fleet.agent("a");
    let (_servers, _, issuer) = gateway(&cluster);
    let (mut file, expired) = (kubeconfig(&cluster, "oidc"), "e30.eyJleHAiOjF9.signed");
    file["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": {
        "idp-issuer-url": issuer,
        "idp-certificate-authority": cluster.path("tls.crt"),
        "client-id": "usher",
        "client-secret": "open",
        "id-token": expired,
        "refresh-token": "first-refresh",
    }}});
    let text = format!("# Not the first-refresh-of-all.\n{file}\n");
    fleet.write("kubeconfig", &text);
    let steps: Value = ["one", "two"]
        .into_iter()
        .map(|name| (name, step(&fleet, name, "kubeconfig", json!({}))))
        .collect();
    fleet.apply(&json!({"name": "oidc", "resources": steps}).to_string());

    let renewed =
        text.replace(expired, Cluster::ID_TOKEN).replace("first-refresh\"", "second-refresh\"");
    assert_eq!(fleet.read("kubeconfig"), renewed);
    fleet.ok(&["remove", "oidc"]);
    assert!(cluster.list("/api/v1/namespaces/oidc/configmaps").is_empty());
}
