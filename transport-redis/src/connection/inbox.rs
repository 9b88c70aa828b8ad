//! What one consumer has heard on its client's channel, and has not acted on yet.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::format::handout::Handout;

pub(crate) struct Inbox {
    news: Mutex<News>,
    changed: Notify,
}

struct News {
    /// Whether a trade may bring something.
    is_woken: bool,
    /// Redis makes only a few beyond the `latest` that the last trade named.
    handouts: VecDeque<Handout>,
    /// The number of the last that came, or that was void when the consumer attached.
    latest: u64,
}

impl Inbox {
    pub(super) fn new(latest: u64) -> Self {
        let news = News { is_woken: false, handouts: VecDeque::new(), latest };
        Self { news: news.into(), changed: Notify::new() }
    }

    pub(super) fn wake(&self) {
        self.news.lock().is_woken = true;
        self.changed.notify_one();
    }

    pub(super) fn put(&self, handout: Handout) {
        let mut news = self.news.lock();
        if handout.number > news.latest {
            news.latest = handout.number;
            news.handouts.push_back(handout);
            drop(news);
            self.changed.notify_one();
        }
    }

    pub(crate) fn take_wake_up(&self) -> bool {
        std::mem::take(&mut self.news.lock().is_woken)
    }

    /// All that have come, and the number of the latest.
    pub(crate) fn take_handouts(&self) -> (Vec<Handout>, u64) {
        let mut news = self.news.lock();
        (news.handouts.drain(..).collect(), news.latest)
    }

    /// Waits for the handout of this number, and takes it with those before it.
    pub(crate) async fn take_through(&self, number: u64) -> Vec<Handout> {
        self.until(|news| news.latest >= number).await;
        let mut news = self.news.lock();
        std::iter::from_fn(|| news.handouts.pop_front_if(|it| it.number <= number)).collect()
    }

    pub(crate) async fn wait_for_news(&self) {
        self.until(|news| news.is_woken || !news.handouts.is_empty()).await;
    }

    async fn until(&self, holds: impl Fn(&News) -> bool) {
        while !holds(&self.news.lock()) {
            self.changed.notified().await;
        }
    }
}
