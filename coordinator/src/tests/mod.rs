//! A whole coordinator in this process, called over TLS by tonic's own client.

mod access;
mod blobs;
mod bounds;
mod peers;
mod streams;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::{self, Channel, ClientTlsConfig, Endpoint};
use usher_proto::v1::GetLeaderRequest;
use usher_proto::v1::operator_service_client::OperatorServiceClient;
use usher_store::Location;
use usher_testkit::{TempDir, wait};
use usher_tls::{Authority, CA, CERTIFICATE, Identity, KEY, Role};

use crate::{Config, Coordinator};

const YEAR: Duration = Duration::from_secs(365 * 86_400);

struct Lab {
    _running: DropGuard,
    address: SocketAddr,
    authority: Authority,
    dir: TempDir,
}

impl Lab {
    async fn start() -> Self {
        let (dir, stop) = (usher_testkit::temp_dir(), CancellationToken::new());
        let authority = Authority::init(&dir.path().join("ca"), SystemTime::now() + YEAR).unwrap();
        let address = usher_testkit::address();
        let lab = Self { _running: stop.clone().drop_guard(), address, authority, dir };
        let data = lab.dir.path().join("data");
        let config = Config {
            listen: Some(address.into()),
            tls_dir: Some(lab.issue(Role::Coordinator, "c1", SystemTime::now() + YEAR)),
            node_ttl: Duration::from_secs(3600),
            ..Config::local(data.clone(), Location::Embedded(data))
        };
        tokio::spawn(Coordinator::open(config).await.unwrap().run(stop));
        let mut operator = lab.operator().await;
        wait::ok_async("it leads", async || operator.get_leader(GetLeaderRequest {}).await).await;
        lab
    }

    fn issue(&self, role: Role, name: &str, expires: SystemTime) -> PathBuf {
        let out = self.dir.path().join(format!("{role}-{}", name.replace('/', "_")));
        self.authority.issue(&Identity::new(role, name).unwrap(), &[], expires, &out).unwrap();
        out
    }

    /// With the certificate in `holder`, or with none.
    fn endpoint(&self, holder: Option<&Path>) -> Endpoint {
        let ca = fs::read(self.dir.path().join("ca").join(CA)).unwrap();
        let mut tls = ClientTlsConfig::new().ca_certificate(transport::Certificate::from_pem(ca));
        if let Some(dir) = holder {
            let [certificate, key] = [CERTIFICATE, KEY].map(|it| fs::read(dir.join(it)).unwrap());
            tls = tls.identity(transport::Identity::from_pem(certificate, key));
        }
        Endpoint::try_from(format!("https://{}", self.address)).unwrap().tls_config(tls).unwrap()
    }

    async fn connect(&self, role: Role, name: &str) -> Channel {
        let dir = self.issue(role, name, SystemTime::now() + YEAR);
        self.endpoint(Some(&dir)).connect().await.unwrap()
    }

    async fn operator(&self) -> OperatorServiceClient<Channel> {
        OperatorServiceClient::new(self.connect(Role::Operator, "olga").await)
    }
}
