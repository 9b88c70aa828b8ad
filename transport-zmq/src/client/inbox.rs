//! Deliveries that the hub has pushed ahead.

use std::time::Instant;

use dotroute_core::transport::{Run, Terms};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// What the hub has pushed to one consumer since its last trade. The window bounds it.
#[derive(Default)]
pub(super) struct Inbox {
    news: Mutex<News>,
    pub(super) changed: Notify,
}

#[derive(Default)]
struct News {
    runs: Vec<Run>,
    /// When each of those that can expire arrived, by its place.
    arrivals: Vec<(usize, Instant)>,
    terms: Option<Terms>,
    gone: bool,
}

impl Inbox {
    pub(super) fn put(&self, runs: Vec<Run>) {
        let mut news = self.news.lock();
        let timed = (news.runs.len()..).zip(&runs).filter(|(_, it)| it.has_history());
        news.arrivals.extend(timed.map(|(place, _)| (place, Instant::now())));
        match &mut news.runs {
            waiting if waiting.is_empty() => *waiting = runs,
            waiting => waiting.extend(runs),
        }
        drop(news);
        self.changed.notify_one();
    }

    pub(super) fn put_terms(&self, terms: Terms) {
        self.news.lock().terms = Some(terms);
        self.changed.notify_one();
    }

    pub(super) fn take_terms(&self) -> Option<Terms> {
        self.news.lock().terms.take()
    }

    pub(super) fn end(&self) {
        self.news.lock().gone = true;
        self.changed.notify_one();
    }

    pub(super) fn has_news(&self) -> bool {
        let news = self.news.lock();
        news.gone || news.terms.is_some() || !news.runs.is_empty()
    }

    /// `None` if the consumer is gone.
    pub(super) fn take(&self) -> Option<Vec<Run>> {
        let mut news = self.news.lock();
        let mut runs = std::mem::take(&mut news.runs);
        for (place, arrived) in news.arrivals.drain(..) {
            runs[place].elapse(arrived.elapsed());
        }
        (!news.gone).then_some(runs)
    }
}
