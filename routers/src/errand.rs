//! What a router asks its agent to do with a former router's settings, and the doing of it.

use std::net::SocketAddr;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use usher_client::route::Fault;
use usher_kubernetes::router::{Predecessor, Publisher};
use usher_model::spec::{Balancer, Router};
use usher_process::deputy::{Answer, Deputy};

use crate::exec::{self, Step};

#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    /// One command of an exec router.
    Run(Step, SocketAddr),
    /// Delete a Kubernetes router's Service, unless it has this UID.
    Withdraw(String),
}

impl Errand {
    pub async fn give_to(&self, deputy: &Deputy) -> Answer {
        deputy.run(serde_json::json!(self).to_string()).await
    }
}

/// Runs in the former router's context, as its user. Returns one line.
pub async fn errand(former: &Router, errand: &str) -> Result<String, Fault> {
    match (&former.balancer, serde_json::from_str(errand)) {
        (Balancer::Exec(commands), Ok(Errand::Run(step, address))) => {
            exec::errand(commands, step, address).await
        }
        (Balancer::Kubernetes(settings), Ok(Errand::Withdraw(uid))) => {
            let mut publisher = Publisher::new(settings.clone(), &former.service, &former.port)?;
            Ok(publisher.withdraw_unless(&uid).await?.to_string())
        }
        _ => Err(Fault("USHER_ERRAND describes no errand for this router".to_owned())),
    }
}

pub(crate) fn predecessor(deputy: Deputy) -> Box<dyn Predecessor> {
    Box::new(ThroughAgent(deputy))
}

struct ThroughAgent(Deputy);

#[async_trait]
impl Predecessor for ThroughAgent {
    async fn withdraw_unless(&self, uid: &str) -> Result<bool, String> {
        Ok(Errand::Withdraw(uid.to_owned()).give_to(&self.0).await? == "true")
    }

    async fn forget(&self) {
        self.0.dismiss().await;
    }
}
