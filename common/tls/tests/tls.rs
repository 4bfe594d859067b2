//! Real handshakes between folders that `Authority` or openssl filled.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use usher_tls::{
    Authority, BadIdentity, CA, CA_KEY, CERTIFICATE, Credentials, Error, HandshakeError, Identity,
    KEY, Peer, Role,
};

const DAY: Duration = Duration::from_secs(86_400);

struct Pki {
    dir: TempDir,
    authority: Authority,
}

impl Pki {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let authority = Authority::init(&dir.path().join("ca"), SystemTime::now() + 9 * DAY);
        Self { dir, authority: authority.unwrap() }
    }

    fn issue_until(&self, role: Role, name: &str, expires: SystemTime) -> PathBuf {
        let out = self.dir.path().join(name);
        self.authority.issue(&Identity::new(role, name).unwrap(), &[], expires, &out).unwrap();
        out
    }

    fn issue(&self, role: Role, name: &str) -> PathBuf {
        self.issue_until(role, name, SystemTime::now() + DAY)
    }

    fn holder(&self, role: Role, name: &str) -> Credentials {
        Credentials::open(&self.issue(role, name)).unwrap()
    }
}

async fn shake(
    client: &Credentials,
    host: &str,
    server: &Credentials,
) -> (Result<(), HandshakeError>, Result<Peer, HandshakeError>) {
    let (near, far) = tokio::io::duplex(1 << 16);
    let (connected, accepted) = tokio::join!(client.connect(host, near), server.accept(far));
    (connected.map(drop), accepted.map(|(_, peer)| peer))
}

#[tokio::test]
async fn a_handshake_uses_the_cheapest_key_exchange() {
    let pki = Pki::new();
    let (agent, server) = (pki.holder(Role::Agent, "n1"), pki.holder(Role::Coordinator, "c1"));
    let (near, far) = tokio::io::duplex(1 << 16);
    let (connected, _accepted) = tokio::join!(agent.connect("c1", near), server.accept(far));
    let group = connected.unwrap().get_ref().1.negotiated_key_exchange_group();
    assert_eq!(group.unwrap().name(), rustls::NamedGroup::X25519);
}

#[tokio::test]
async fn the_server_learns_the_role_and_name_of_its_client() {
    let pki = Pki::new();
    let (agent, server) = (pki.holder(Role::Agent, "n1"), pki.holder(Role::Coordinator, "c1"));
    for host in ["c1", "localhost", "127.0.0.1", "[::1]"] {
        let (connected, peer) = shake(&agent, host, &server).await;
        connected.unwrap();
        assert_eq!(peer.unwrap().certificate.identity.to_string(), "agent n1");
    }
    let (connected, _) = shake(&agent, "c2", &server).await;
    assert!(connected.unwrap_err().to_string().contains("--san"));
}

#[tokio::test]
async fn a_certificate_of_another_authority_is_refused_by_either_side() {
    let (ours, theirs) = (Pki::new(), Pki::new());
    let server = ours.holder(Role::Coordinator, "c1");
    let dir = theirs.issue(Role::Operator, "eve");
    let stranger = Credentials::open(&dir).unwrap();
    assert!(matches!(shake(&stranger, "c1", &server).await.0, Err(HandshakeError::Rejected(_))));

    fs::copy(ours.dir.path().join("ca").join(CA), dir.join(CA)).unwrap();
    assert!(matches!(shake(&stranger, "c1", &server).await.1, Err(HandshakeError::Rejected(_))));
}

#[tokio::test]
async fn a_renewed_certificate_is_used_without_reopening_and_a_broken_one_is_not() {
    let pki = Pki::new();
    let server = pki.holder(Role::Coordinator, "c1");
    let dir = pki.issue_until(Role::Agent, "n1", SystemTime::now() - DAY);
    let agent = Credentials::open(&dir).unwrap();
    assert!(matches!(shake(&agent, "c1", &server).await.0, Err(HandshakeError::Expired { .. })));

    pki.issue(Role::Agent, "n1");
    shake(&agent, "c1", &server).await.1.unwrap();

    fs::write(dir.join(KEY), "half written").unwrap();
    shake(&agent, "c1", &server).await.1.unwrap();
}

#[tokio::test]
async fn a_client_is_no_longer_trusted_once_its_authority_is_dropped() {
    let (old, new) = (Pki::new(), Pki::new());
    let dir = old.issue(Role::Coordinator, "c1");
    let server = Credentials::open(&dir).unwrap();
    let mut peer = shake(&old.holder(Role::Agent, "n1"), "c1", &server).await.1.unwrap();
    assert!(server.trusts(&mut peer));
    fs::copy(new.dir.path().join("ca").join(CA), dir.join(CA)).unwrap();
    // The time for which a look at the files holds.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(!server.trusts(&mut peer));
}

#[test]
fn keys_and_their_folders_are_for_their_owner_alone() {
    let pki = Pki::new();
    let (ca, agent) = (pki.dir.path().join("ca"), pki.issue(Role::Agent, "n1"));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&ca), mode(&agent)], [0o700; 2]);
    assert_eq!([mode(&ca.join(CA_KEY)), mode(&agent.join(KEY))], [0o600; 2]);
    assert!(!agent.join(CA_KEY).exists());
}

#[test]
fn neither_an_authority_nor_another_holder_is_ever_overwritten() {
    let pki = Pki::new();
    let later = SystemTime::now() + DAY;
    let again = Authority::init(&pki.dir.path().join("ca"), later);
    assert!(matches!(again, Err(Error::AuthorityExists(_))));

    let (taken, other) = (pki.issue(Role::Agent, "n1"), Identity::new(Role::Agent, "n2").unwrap());
    let refused = pki.authority.issue(&other, &[], later, &taken);
    assert!(matches!(refused, Err(Error::Occupied { .. })));
}

#[test]
fn no_certificate_outlasts_its_authority() {
    let pki = Pki::new();
    let dir = pki.issue_until(Role::Viewer, "v", SystemTime::now() + 99 * DAY);
    assert_eq!(Credentials::open(&dir).unwrap().certificate().expires, pki.authority.expires());
}

#[test]
fn a_name_must_suit_its_role() {
    assert!(matches!(Identity::new(Role::Agent, "a b"), Err(BadIdentity::NameForRole(_))));
    assert!(matches!(Identity::new(Role::Service, "web"), Err(BadIdentity::NameForRole(_))));
    assert_eq!(Identity::new(Role::Router, "shop/front@n1"), Err(BadIdentity::PlacedRouter));
    assert_eq!(Identity::new(Role::Operator, "a\x1b[2J"), Err(BadIdentity::Name));
    assert!(Identity::new(Role::Operator, "Zoë Smith").is_ok());
}

#[test]
fn a_faulty_folder_is_refused_with_the_file_at_fault() {
    let pki = Pki::new();
    let other_key = fs::read(pki.issue(Role::Agent, "n2").join(KEY)).unwrap();
    for (file, content) in [(CA, &b""[..]), (CERTIFICATE, b"x"), (KEY, b"x"), (KEY, &other_key)] {
        let dir = pki.issue(Role::Agent, "n1");
        fs::write(dir.join(file), content).unwrap();
        let error = Credentials::open(&dir).unwrap_err();
        assert!(matches!(&error, Error::Invalid { path, .. } if path.ends_with(file)), "{error}");
    }
}

/// Runs the manual's openssl recipe, then `more`, which may call its `issue` function.
fn openssl(more: &str) -> TempDir {
    let manual = include_str!("../../../docs/guide/security.md");
    let section = manual.split_once("## Your own CA").unwrap().1;
    let recipe = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let dir = TempDir::new().unwrap();
    let script = format!("{recipe}\n{more}");
    let output = Command::new("sh").args(["-ec", &script]).current_dir(&dir).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    dir
}

#[tokio::test]
async fn the_openssl_recipe_in_the_manual_works() {
    let dir = openssl("");
    let open = |name| Credentials::open(&dir.path().join(name)).unwrap();
    let (connected, peer) = shake(&open("n1"), "c1.example.com", &open("c1")).await;
    connected.unwrap();
    assert_eq!(peer.unwrap().certificate.identity.to_string(), "agent n1");
}

#[tokio::test]
async fn a_server_certificate_without_the_coordinator_role_is_refused() {
    let dir = openssl("issue agent n2 serverAuth DNS:c1.example.com");
    let open = |name| Credentials::open(&dir.path().join(name)).unwrap();
    let (connected, _) = shake(&open("n1"), "c1.example.com", &open("n2")).await;
    assert!(matches!(connected, Err(HandshakeError::NotCoordinator(_))));
}

#[test]
fn a_certificate_with_no_role_or_two_is_refused() {
    let dir =
        openssl("issue sales a clientAuth DNS:a; issue viewer/OU=operator b clientAuth DNS:b");
    for name in ["a", "b"] {
        let error = Credentials::open(&dir.path().join(name)).unwrap_err();
        assert!(error.to_string().contains("exactly one role"), "{error}");
    }
}
