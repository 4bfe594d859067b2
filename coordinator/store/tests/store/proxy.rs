//! A gRPC proxy in front of etcd that decides the fate of each call, so that a fault comes at an
//! exact step of a protocol and not at a moment.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::Channel;
use tower::ServiceExt;
use usher_testkit::Etcd;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Pass,
    /// Fails without reaching etcd.
    Refuse,
    /// Reaches etcd, and fails all the same.
    LoseAnswer,
    /// Reaches etcd, and is answered as the transaction that takes etcd over its quota is.
    AnswerFull,
    /// Fails, and reaches etcd with [`Proxy::deliver_late`].
    Delay,
    /// Is never answered, as when a member has passed it on to a frozen leader.
    Hang,
}

type Script = Box<dyn FnMut(&str) -> Fate + Send>;

pub struct Proxy {
    url: String,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

struct Shared {
    etcd: Channel,
    script: Mutex<Script>,
    delayed: Mutex<Vec<Request<Body>>>,
}

impl Proxy {
    pub async fn start(etcd: &Etcd) -> Self {
        let shared = Arc::new(Shared {
            etcd: Channel::from_shared(etcd.urls().remove(0)).unwrap().connect_lazy(),
            script: Mutex::new(Box::new(|_| Fate::Pass)),
            delayed: Mutex::default(),
        });
        let listener = TcpListener::bind(usher_testkit::address()).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = tokio::spawn(serve(listener, shared.clone()));
        Self { url, shared, _server: AbortOnDropHandle::new(server) }
    }

    pub fn urls(&self) -> Vec<String> {
        vec![self.url.clone()]
    }

    /// From now on `fate` is asked about each call of `method`, numbered from 0. Others pass.
    pub fn on(&self, method: &'static str, mut fate: impl FnMut(usize) -> Fate + Send + 'static) {
        let mut count = 0..;
        *self.shared.script.lock().unwrap() =
            Box::new(
                move |called| {
                    if called == method { fate(count.next().unwrap()) } else { Fate::Pass }
                },
            );
    }

    /// The next call of `method` meets `fate`.
    pub fn once(&self, method: &'static str, fate: Fate) {
        self.on(method, move |call| if call == 0 { fate } else { Fate::Pass });
    }

    /// Returns once etcd has answered the delayed calls, of which there must be some.
    pub async fn deliver_late(&self) {
        let delayed = std::mem::take(&mut *self.shared.delayed.lock().unwrap());
        assert!(!delayed.is_empty());
        for request in delayed {
            self.shared.deliver(request).await;
        }
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let shared = shared.clone();
        let service = hyper::service::service_fn(move |request| {
            let shared = shared.clone();
            async move { Ok::<_, Infallible>(shared.answer(request).await) }
        });
        let http = http2::Builder::new(TokioExecutor::new());
        connections.spawn(http.serve_connection(TokioIo::new(stream), service));
    }
}

impl Shared {
    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let method = request.uri().path().rsplit('/').next().unwrap_or_default();
        let fate = self.script.lock().unwrap()(method);
        match fate {
            Fate::Pass => {
                if let Ok(response) = self.etcd.clone().oneshot(request.map(Body::new)).await {
                    return response;
                }
            }
            Fate::Refuse => {}
            Fate::Hang => std::future::pending().await,
            Fate::LoseAnswer => self.deliver(request.map(Body::new)).await,
            Fate::AnswerFull => {
                self.deliver(request.map(Body::new)).await;
                let full = "etcdserver: mvcc: database space exceeded";
                return Status::resource_exhausted(full).into_http();
            }
            Fate::Delay => {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
                let request = Request::from_parts(head, Body::new(Full::new(body)));
                self.delayed.lock().unwrap().push(request);
            }
        }
        Status::unavailable("the proxy failed this call").into_http()
    }

    async fn deliver(&self, request: Request<Body>) {
        if let Ok(response) = self.etcd.clone().oneshot(request).await {
            let _ = response.into_body().collect().await;
        }
    }
}
