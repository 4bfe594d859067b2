//! Keeps a stream to the leader open, and says when it opens and breaks.

use std::fmt::Display;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};
use usher_client::{Client, Error, Link, Patience, Redial};
use usher_model::agent::{Hello, Report};
use usher_proto::v1::{AttachRequest, AttachResponse};
use usher_proto::{FromAgent, ToAgent};

use crate::address;

pub(crate) type Outbox = mpsc::Sender<AttachRequest>;

/// A leader that is this far behind is given up; the next hello says everything again.
const QUEUE: usize = 4096;
/// A shorter outage, such as a redirection to the leader, is not worth a warning.
const QUIET: Duration = Duration::from_secs(1);
const REMINDER: Duration = Duration::from_secs(60);

#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub(super) enum Heard {
    /// With this machine's address as the coordinator sees it, if that was still to be found.
    Opened(Option<IpAddr>),
    Message(ToAgent),
    /// Also for a stream that could not be opened.
    Closed(Error),
}

pub(super) struct Stream {
    state: State,
    find_address: bool,
    outage: Option<Outage>,
}

type Dialed = (Redial, Result<(Link, Option<IpAddr>), Error>);

enum State {
    Dialing(BoxFuture<'static, Dialed>),
    Open(Open),
}

struct Open {
    redial: Redial,
    link: Link,
    outbox: Outbox,
    inbox: BoxStream<'static, Result<AttachResponse, Status>>,
    /// Until its hello, what the machine asks is meant for an earlier stream.
    hailed: bool,
    overflowed: bool,
}

struct Outage {
    since: Instant,
    warned: Option<(Instant, String)>,
}

impl Stream {
    pub fn new(client: &Client, find_address: bool) -> Self {
        let state = dial(client.redial(Patience::FOREVER), find_address);
        Self { state, find_address, outage: None }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Heard {
        let error = match &mut self.state {
            State::Dialing(dialing) => match dialing.await {
                (redial, Ok((link, address))) => {
                    self.find_address &= address.is_none();
                    self.state = State::Open(Open::new(redial, link));
                    return Heard::Opened(address);
                }
                (redial, Err(error)) => {
                    self.state = dial(redial, self.find_address);
                    error
                }
            },
            State::Open(open) => match open.next().await {
                Ok(message) => return Heard::Message(message),
                Err(error) => error,
            },
        };
        self.close();
        self.complain(&error, !error.is_transient());
        Heard::Closed(error)
    }

    pub fn hello(&mut self, hello: Hello) {
        if let State::Open(open) = &mut self.state {
            open.hailed = true;
            open.send(FromAgent::Hello(hello));
        }
    }

    pub fn report(&mut self, report: Report) {
        if let State::Open(open @ Open { hailed: true, .. }) = &mut self.state {
            open.send(FromAgent::Report(report));
        }
    }

    pub fn outbox(&self) -> Option<&Outbox> {
        if let State::Open(open) = &self.state { Some(&open.outbox) } else { None }
    }

    /// The next attempt goes to another coordinator, if there is one.
    pub fn hang_up(&mut self, why: impl Display) {
        if let State::Open(Open { hailed: true, link, .. }) = &self.state {
            let why = format!("{}: {why}", link.address());
            link.abandon();
            self.close();
            self.complain(&why, true);
        }
    }

    pub fn welcomed(&mut self) {
        if let State::Open(open) = &self.state {
            tracing::info!("connected to the coordinator at {}", open.link.address());
        }
        self.outage = None;
    }

    fn close(&mut self) {
        let placeholder = State::Dialing(std::future::pending().boxed());
        self.state = match std::mem::replace(&mut self.state, placeholder) {
            State::Open(open) => dial(open.redial, self.find_address),
            dialing => dialing,
        };
    }

    /// Warns once in a while, and at once of a `grave` reason that is new.
    fn complain(&mut self, why: &impl Display, grave: bool) {
        let outage =
            self.outage.get_or_insert_with(|| Outage { since: Instant::now(), warned: None });
        let why = why.to_string();
        let due = match &outage.warned {
            None => grave || outage.since.elapsed() >= QUIET,
            Some((at, said)) => {
                at.elapsed() >= if grave && *said != why { QUIET } else { REMINDER }
            }
        };
        if due {
            tracing::warn!("{why}; still trying");
            outage.warned = Some((Instant::now(), why));
        } else {
            tracing::debug!("{why}");
        }
    }
}

fn dial(mut redial: Redial, find_address: bool) -> State {
    State::Dialing(Box::pin(async move {
        let dialed = match redial.next().await {
            Ok(link) if find_address => Ok((link.clone(), address::towards(link.address()).await)),
            dialed => dialed.map(|link| (link, None)),
        };
        (redial, dialed)
    }))
}

impl Open {
    fn new(redial: Redial, link: Link) -> Self {
        let (outbox, requests) = mpsc::channel(QUEUE);
        let mut service = link.agent();
        let call = async move { service.attach(ReceiverStream::new(requests)).await };
        let inbox = stream::once(call).map_ok(Response::into_inner).try_flatten().boxed();
        Self { redial, link, outbox, inbox, hailed: false, overflowed: false }
    }

    fn send(&mut self, message: FromAgent) {
        // Nothing may follow a message that was dropped. A closed stream says why by itself.
        if !self.overflowed {
            let sent = self.outbox.try_send(message.into());
            self.overflowed = matches!(sent, Err(mpsc::error::TrySendError::Full(_)));
        }
    }

    async fn next(&mut self) -> Result<ToAgent, Error> {
        let problem = if self.overflowed {
            "has stopped reading".to_owned()
        } else {
            match self.inbox.next().await.map(|message| message.map(ToAgent::try_from)) {
                Some(Ok(Ok(message))) => return Ok(message),
                Some(Ok(Err(invalid))) => format!("sent what this agent cannot read: {invalid}"),
                Some(Err(status)) => return Err(self.link.failed(status)),
                None => "ended the stream".to_owned(),
            }
        };
        self.link.abandon();
        Err(Error::NoLeader(format!("{} {problem}", self.link.address())))
    }
}
