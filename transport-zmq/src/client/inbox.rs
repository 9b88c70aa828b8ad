//! Deliveries that the hub has pushed ahead.

use dotroute_core::transport::RawDelivery;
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
    deliveries: Vec<RawDelivery>,
    gone: bool,
}

impl Inbox {
    pub(super) fn put(&self, deliveries: Vec<RawDelivery>) {
        match &mut self.news.lock().deliveries {
            waiting if waiting.is_empty() => *waiting = deliveries,
            waiting => waiting.extend(deliveries),
        }
        self.changed.notify_one();
    }

    pub(super) fn end(&self) {
        self.news.lock().gone = true;
        self.changed.notify_one();
    }

    pub(super) fn has_news(&self) -> bool {
        let news = self.news.lock();
        news.gone || !news.deliveries.is_empty()
    }

    /// `None` if the consumer is gone.
    pub(super) fn take(&self) -> Option<Vec<RawDelivery>> {
        let mut news = self.news.lock();
        (!news.gone).then(|| std::mem::take(&mut news.deliveries))
    }
}
