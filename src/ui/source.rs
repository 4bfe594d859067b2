//! Shares each page's content among all who have it open, so that more of them cost the leader nothing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::{Instant, timeout};
use usher_model::text::printable;

use super::Route;
use super::pages::Pages;

/// How long content is handed out again.
const FRESH: Duration = Duration::from_millis(200);
/// After this, a page says that it has lost the leader, though the question stays open.
const PATIENCE: Duration = Duration::from_secs(2);
/// Different pages that are being worked out, or are fresh.
const MOST_PAGES: usize = 100;

/// Why there is no content just now.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Outage {
    #[error("Lost the leader: {}.", printable(.0))]
    NoLeader(String),
    #[error("Over {MOST_PAGES} different pages are open: close some.")]
    Crowded,
}

type Content = Result<Arc<str>, Outage>;
/// With the time at which it came.
type Answer = Shared<BoxFuture<'static, (Content, Instant)>>;

pub struct Source {
    pages: Arc<Pages>,
    answers: Mutex<HashMap<Route, Answer>>,
}

impl Source {
    pub fn new(pages: Pages) -> Self {
        Self { pages: Arc::new(pages), answers: Mutex::default() }
    }

    pub async fn content(&self, route: Route) -> Content {
        let late = |_| Outage::NoLeader(format!("it has not answered for {PATIENCE:?}"));
        timeout(PATIENCE, self.answer(route)?).await.map_err(late)?.0
    }

    fn answer(&self, route: Route) -> Result<Answer, Outage> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        answers.retain(|_, answer| answer.peek().is_none_or(|(_, came)| came.elapsed() < FRESH));
        if let Some(answer) = answers.get(&route) {
            return Ok(answer.clone());
        } else if answers.len() >= MOST_PAGES {
            return Err(Outage::Crowded);
        }
        let (pages, asked) = (self.pages.clone(), route.clone());
        let answer = async move { (pages.content(&asked).await.map(Arc::from), Instant::now()) };
        let answer = answer.boxed().shared();
        // It must end, and make room, even if every page that asked has been closed.
        tokio::spawn(answer.clone());
        answers.insert(route, answer.clone());
        Ok(answer)
    }
}
