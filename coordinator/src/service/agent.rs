//! `AgentService`.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use tokio_util::sync::DropGuard;
use tonic::{Request, Response, Status, Streaming};
use usher_fleet::{Input, StreamId};
use usher_model::agent::Hello;
use usher_proto::v1::agent_service_server::AgentService;
use usher_proto::v1::{AttachRequest, AttachResponse};
use usher_proto::{FromAgent, ToAgent};

use super::peer::{Protocol, converse, misplaced_hello};
use super::{Api, LogRelay};
use crate::access::Caller;
use crate::leader::{Outbox, Queue};

#[tonic::async_trait]
impl AgentService for Api {
    type AttachStream = BoxStream<'static, Result<AttachResponse, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<AttachRequest>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let (leader, caller, requests) = self.enter(request).await?;
        Ok(Response::new(converse(&self.tasks, leader, Attach { caller, logs: None }, requests)))
    }
}

struct Attach {
    caller: Caller,
    /// From the hello on.
    logs: Option<Arc<LogRelay>>,
}

impl Protocol for Attach {
    type Request = AttachRequest;
    type Checked = FromAgent;
    type Hello = Hello;
    type Outgoing = ToAgent;

    fn greet(&self, first: FromAgent) -> Result<Hello, Status> {
        let FromAgent::Hello(hello) = first else { return Err(misplaced_hello()) };
        self.caller.may_attach(&hello).map(|()| hello)
    }

    fn introduce(stream: StreamId, hello: Hello) -> Input {
        Input::AgentHello(stream, hello)
    }

    fn outbox(&mut self, queue: Queue<ToAgent>, open: DropGuard) -> Outbox {
        let logs = self.logs.insert(Arc::new(LogRelay::new(queue.downgrade()))).clone();
        Outbox::Agent { queue, logs, _open: open }
    }

    fn receive(&self, stream: StreamId, message: FromAgent) -> Result<Option<Input>, Status> {
        match message {
            FromAgent::Hello(_) => Err(misplaced_hello()),
            FromAgent::Report(report) => {
                self.caller.may_report(&report)?;
                Ok(Some(Input::AgentReport(stream, report)))
            }
            FromAgent::Log(chunk) => {
                if let Some(logs) = &self.logs {
                    logs.receive(chunk)?;
                }
                Ok(None)
            }
        }
    }
}

impl Drop for Attach {
    fn drop(&mut self) {
        if let Some(logs) = &self.logs {
            logs.close();
        }
    }
}
