//! `GetOverview`. Questions are answered in rounds, each from one snapshot, so that many open pages
//! cost little more than one. Between rounds the leader rests.

mod lists;
mod window;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::sync::oneshot;
use tonic::Status;
use usher_fleet::State;
use usher_proto::field::parse_optional;
use usher_proto::v1::{GetOverviewRequest, GetOverviewResponse};

use self::lists::{Lists, Scope};
use self::window::Windows;
use crate::leader::Leader;
use crate::limits;
use crate::service::wire::Output;
use crate::service::{Api, refusal};

#[derive(Default)]
pub(crate) struct Overviews {
    waiting: Mutex<Vec<Question>>,
    /// Held through a round and the rest after it.
    turn: tokio::sync::Mutex<()>,
}

struct Question {
    scope: Scope,
    windows: Windows,
    run: Option<u64>,
    output: Output,
    reply: oneshot::Sender<Result<GetOverviewResponse, Status>>,
}

impl Api {
    pub(super) async fn overview(
        &self,
        leader: &Leader,
        request: GetOverviewRequest,
        output: Output,
    ) -> Result<GetOverviewResponse, Status> {
        let scope = Scope {
            plan: parse_optional("plan", &request.plan)?,
            node: parse_optional("node", &request.node)?,
        };
        let (windows, (reply, replied)) = (Windows::new(request.windows)?, oneshot::channel());
        self.overviews.ask(leader, Question { scope, windows, run: request.run, output, reply })?;
        let mut answer = replied.await.map_err(|_| leader.gone())??;
        answer.leader = self.seat.address().into();
        answer.warnings.extend(self.own_warnings());
        Ok(answer)
    }
}

impl Overviews {
    fn ask(self: &Arc<Self>, leader: &Leader, question: Question) -> Result<(), Status> {
        let mut waiting = self.waiting();
        if waiting.len() >= limits::OVERVIEWS {
            return Err(Status::resource_exhausted("too many live pages are open"));
        } else if waiting.is_empty() {
            tokio::spawn(self.clone().round(leader.clone()));
        }
        waiting.push(question);
        Ok(())
    }

    async fn round(self: Arc<Self>, leader: Leader) {
        let _turn = self.turn.lock().await;
        let questions = std::mem::take(&mut *self.waiting());
        let read = leader.read(move |fleet| {
            let began = Instant::now();
            answer(fleet, questions);
            began.elapsed()
        });
        tokio::time::sleep(read.await.unwrap_or_default() * limits::OVERVIEW_REST).await;
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<Question>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn answer(fleet: &State, mut questions: Vec<Question>) {
    questions.retain(|question| !question.reply.is_closed());
    let warnings = fleet.warnings();
    while let Some(scope) = questions.first().map(|question| question.scope.clone()) {
        let statuses = Default::default();
        let lists = Lists::new(fleet, &scope, &statuses);
        for Question { windows, run, output, reply, .. } in
            questions.extract_if(.., |it| it.scope == scope)
        {
            let answer = lists.answer(windows, run, output).map_err(refusal);
            let _ = reply
                .send(answer.map(|it| GetOverviewResponse { warnings: warnings.clone(), ..it }));
        }
    }
}
