//! The built-in proxy, HAProxy, nginx and the tonic channel, each as one more way to reach the service.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, JoinHandle};

use tokio::runtime::Runtime;
use usher_client::Balanced;
use usher_testkit::{Haproxy, Load, Nginx, http, wait};

use super::{SERVICE, run_haproxy_router, run_nginx_router, run_router};
use crate::client;
use crate::harness::{Fleet, Instance};

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Proxy,
    Haproxy,
    Nginx,
    Channel,
}

/// A balancer, and its router.
pub enum Front {
    Proxy(SocketAddr),
    Haproxy(Haproxy),
    Nginx(Nginx),
    Channel(Runtime, Balanced),
}

/// Sends one request with this query, and returns who answered.
pub type Caller = Box<dyn Fn(&str) -> Result<String, String> + Send>;

/// A request in flight.
pub struct Slow {
    pub by: Instance,
    name: String,
    answer: JoinHandle<Result<String, String>>,
}

impl Front {
    /// Returns once it sends requests to every endpoint.
    pub fn start(kind: Kind, fleet: &Fleet) -> Self {
        let front = match kind {
            Kind::Proxy => {
                let address = usher_testkit::address();
                run_router(fleet, "http", &[&format!("--listen={address}")]);
                Self::Proxy(address)
            }
            Kind::Haproxy => {
                let haproxy = Haproxy::start();
                run_haproxy_router(fleet, &haproxy);
                Self::Haproxy(haproxy)
            }
            Kind::Nginx => {
                let nginx = Nginx::start();
                run_nginx_router(fleet, &nginx);
                Self::Nginx(nginx)
            }
            Kind::Channel => {
                let (runtime, channel) = client::channel(fleet);
                Self::Channel(runtime, channel)
            }
        };
        let (call, mut unseen) = (front.caller(), BTreeSet::from_iter(fleet.endpoints(SERVICE)));
        wait::ok("every endpoint answers", || {
            unseen.remove(&Instance::parse(&call("")?).address);
            if unseen.is_empty() { Ok(()) } else { Err(format!("none from {unseen:?}")) }
        });
        if let Self::Nginx(nginx) = &front {
            wait::until("the worker with no routes has exited", || nginx.workers().len() == 1);
        }
        front
    }

    pub fn load(&self) -> Load {
        match self {
            Self::Proxy(address) => Load::start(*address),
            Self::Haproxy(haproxy) => Load::start(haproxy.address()),
            Self::Nginx(nginx) => Load::start(nginx.address()),
            Self::Channel(runtime, channel) => client::load(runtime, channel.clone()),
        }
    }

    pub fn hold(&self, fleet: &Fleet) -> Slow {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("slow-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let (call, query) = (self.caller(), format!("hold={name}"));
        let answer = thread::spawn(move || call(&query));
        Slow { by: fleet.holder(&name), name, answer }
    }

    pub fn caller(&self) -> Caller {
        match self {
            Self::Proxy(address) => post_to(*address),
            Self::Haproxy(haproxy) => post_to(haproxy.address()),
            Self::Nginx(nginx) => post_to(nginx.address()),
            Self::Channel(runtime, channel) => {
                let (runtime, channel) = (runtime.handle().clone(), channel.clone());
                Box::new(move |query| {
                    runtime
                        .block_on(client::call(channel.clone(), query))
                        .map_err(|why| why.to_string())
                })
            }
        }
    }
}

impl Slow {
    /// An error means that the request was lost.
    pub fn release(self, fleet: &Fleet) -> Result<String, String> {
        fleet.release(&self.name);
        wait::until("the request has ended", || self.answer.is_finished());
        self.answer.join().unwrap()
    }
}

fn post_to(address: SocketAddr) -> Caller {
    Box::new(move |query| match http::post(address, &format!("/?{query}")) {
        Ok(response) if response.status == 200 => Ok(response.body),
        Ok(response) => Err(format!("status {}", response.status)),
        Err(error) => Err(error.to_string()),
    })
}
