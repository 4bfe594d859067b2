//! The file that tells a gRPC client where its xDS server is.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{self, Path};

use serde_json::{Value, json};
use usher_client::route::Fault;
use usher_model::spec::balancers::Xds;
use usher_tls::{CA, CERTIFICATE, Credentials, KEY};

use crate::managed_file;

pub(super) fn write(
    settings: &Xds,
    address: SocketAddr,
    credentials: Option<&Credentials>,
) -> Result<(), Fault> {
    let client_dir = settings.client_tls_dir.as_deref().map(Path::new);
    let (uri, security) = match (&settings.bootstrap_file, credentials, client_dir) {
        (None, _, None) => return Ok(()),
        (Some(_), None, None) => (plain_uri(address), json!({"type": "insecure"})),
        (Some(_), Some(own), Some(dir)) => (secure_uri(address, &own.hosts()), tls(dir)),
        (Some(_), Some(_), None) => {
            let why = "with mutual TLS the bootstrap file must name the clients' certificate; set \
                       `client_tls_dir` to a folder from `usher tls issue --role service`";
            return Err(Fault(why.into()));
        }
        (None, _, Some(_)) | (_, None, Some(_)) => {
            let why = "`client_tls_dir` is only for a `bootstrap_file` with mutual TLS, which takes \
                       --tls-dir and an address beyond loopback; leave it out";
            return Err(Fault(why.into()));
        }
    };
    // Only from a trusted server does gRPC take the `:authority` of its calls.
    let features = ["xds_v3", "trusted_xds_server"];
    let server =
        json!({"server_uri": uri, "channel_creds": [security], "server_features": features});
    let text = json!({"xds_servers": [server], "node": {"id": usher_client::host_name()}});
    let file = Path::new(settings.bootstrap_file.as_deref().unwrap_or_default());
    fs::create_dir_all(managed_file::folder(file))
        .and_then(|()| managed_file::replace_blocking(file, format!("{text:#}\n").as_bytes()))
        .map_err(|why| Fault(format!("cannot write {}: {why}", file.display())))
}

fn plain_uri(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address.to_string()
}

/// A client checks the host that it dials against the server's certificate.
fn secure_uri(address: SocketAddr, hosts: &[String]) -> String {
    let own = hosts.iter().find(|host| host.parse() == Ok(address.ip()));
    match own.or_else(|| hosts.iter().find(|host| !host.starts_with('*'))) {
        Some(host) if let Ok(ip) = host.parse::<IpAddr>() => {
            SocketAddr::new(ip, address.port()).to_string()
        }
        Some(name) => format!("{name}:{}", address.port()),
        None => plain_uri(address),
    }
}

fn tls(dir: &Path) -> Value {
    let dir = path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
    let [ca, certificate, key] =
        [CA, CERTIFICATE, KEY].map(|it| dir.join(it).display().to_string());
    let files = json!({"ca_certificate_file": ca, "certificate_file": certificate, "private_key_file": key});
    json!({"type": "tls", "config": files})
}
