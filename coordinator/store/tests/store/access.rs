//! TLS and passwords between a coordinator and etcd.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use usher_store::{Error, EtcdConfig, Location, Login, Password, Store};
use usher_testkit::{Etcd, EtcdOptions, temp_dir, wait};
use usher_tls::{Authority, Identity, Role};

use crate::*;

/// Fills each folder with a certificate from one new authority.
fn issue(folders: &[&Path]) {
    let (dir, expiry) = (temp_dir(), SystemTime::now() + Duration::from_secs(86_400));
    let authority = Authority::init(dir.path(), expiry).unwrap();
    let identity = Identity::new(Role::Coordinator, "etcd").unwrap();
    for folder in folders {
        authority.issue(&identity, &[], expiry, folder).unwrap();
    }
}

fn etcd_with_tls(server: &Path) -> Etcd {
    let flag = |name, file| format!("--{name}={}", server.join(file).display());
    let args = vec![
        flag("cert-file", "tls.crt"),
        flag("key-file", "tls.key"),
        flag("trusted-ca-file", "ca.crt"),
        "--client-cert-auth".into(),
    ];
    Etcd::start_with(1, EtcdOptions { tls: true, args, ..EtcdOptions::default() })
}

#[tokio::test]
async fn a_client_certificate_is_read_again_until_etcd_accepts_it() {
    let [server, good, client] = [temp_dir(), temp_dir(), temp_dir()];
    issue(&[server.path(), good.path()]);
    let etcd = etcd_with_tls(server.path());
    let config = EtcdConfig { tls_dir: Some(client.path().into()), ..EtcdConfig::new(etcd.urls()) };
    let opened = Store::open(Location::Etcd(config.clone())).await;
    assert!(matches!(opened, Err(Error::Config(why)) if why.contains("ca.crt")));

    issue(&[client.path()]);
    let store = Store::open(Location::Etcd(config)).await.unwrap();
    let leading = campaign(&store, "a");
    wait::until_async("it blames the certificate", async || {
        wait_until_stuck(&store).await.contains("certificate")
    })
    .await;
    for file in ["tls.key", "tls.crt", "ca.crt"] {
        fs::rename(good.path().join(file), client.path().join(file)).unwrap();
    }
    leading.await.unwrap().commit(vec![put("key", "1")]).await.unwrap();
}

#[tokio::test]
async fn a_user_needs_only_its_prefix_and_logs_in_again_when_its_token_is_void() {
    let etcd = Etcd::start_with(
        1,
        EtcdOptions { args: vec!["--bcrypt-cost=4".into()], ..EtcdOptions::default() },
    );
    for command in [
        "user add root:root",
        "user grant-role root root",
        "user add usher:secret",
        "role add usher",
        "role grant-permission usher --prefix readwrite /usher/",
        "user grant-role usher usher",
        "auth enable",
    ] {
        etcd.ctl(&command.split(' ').collect::<Vec<_>>());
    }
    let open = async |password: Option<&str>, prefix: &str| {
        let login =
            password.map(|it| Login { user: "usher".into(), password: Password::Text(it.into()) });
        let config = EtcdConfig { login, prefix: prefix.into(), ..EtcdConfig::new(etcd.urls()) };
        Store::open(Location::Etcd(config)).await.unwrap()
    };
    for (password, prefix) in [(None, "/usher"), (Some("wrong"), "/usher"), (Some("secret"), "/x")]
    {
        let refused = try_lead(&open(password, prefix).await, "a", LONG_TTL).await.err();
        assert!(matches!(refused, Some(Error::Refused(_))), "{refused:?}");
    }

    let (store, other) =
        (open(Some("secret"), "/usher").await, open(Some("secret"), "/usher").await);
    let mut term = lead(&store, "a").await;
    let standby = campaign(&other, "b");
    wait_until_following(&other, "a").await;
    // Setting a password, even the same one, voids the user's tokens.
    let root = etcd_client::ConnectOptions::new().with_user("root", "root");
    let mut root = etcd_client::Client::connect(etcd.urls(), Some(root)).await.unwrap();
    root.user_change_password("usher", "secret").await.unwrap();
    term.commit(many("1")).await.unwrap();
    term.resign().await;
    assert_eq!(standby.await.unwrap().load().await.unwrap(), records(&many("1")));
}

#[tokio::test]
async fn a_user_that_its_certificate_names_keeps_its_term_when_authentication_is_switched_on() {
    let [server, client] = [temp_dir(), temp_dir()];
    issue(&[server.path(), client.path()]);
    let etcd = etcd_with_tls(server.path());
    let config = EtcdConfig { tls_dir: Some(client.path().into()), ..EtcdConfig::new(etcd.urls()) };
    let store = Store::open(Location::Etcd(config)).await.unwrap();
    let mut term = lead(&store, "a").await;

    let tls = [("cacert", "ca.crt"), ("cert", "tls.crt"), ("key", "tls.key")]
        .map(|(flag, file)| format!("--{flag}={}", client.path().join(file).display()));
    for command in [
        "user add root:root",
        "user grant-role root root",
        "user add etcd --no-password",
        "role add usher",
        "role grant-permission usher --prefix readwrite /usher/",
        "user grant-role etcd usher",
        "auth enable",
    ] {
        etcd.ctl(&tls.iter().map(String::as_str).chain(command.split(' ')).collect::<Vec<_>>());
    }
    term.commit(many("1")).await.unwrap();
    let deadline = term.lease().deadline();
    wait::until_async("it is renewed", async || term.lease().deadline() > deadline).await;
    assert_eq!(term.load().await.unwrap(), records(&many("1")));
}
