//! Turns each sample into the page's JSON once, for all viewers.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Query, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::Deserialize;
use tokio::{sync::Mutex, task::spawn_blocking, time::Instant};

use super::{reasons::Reasons, snapshot::Snapshot};
use crate::{
    Bytes, QueueName, Topic, TopicStats,
    diagnosis::{checks::troubles_by, notes},
    metrics::sampler::{Sample, Sampler},
};

/// For this long after its count rose, an unrouted topic is listed before the others.
const RECENT: Duration = Duration::from_secs(60);

/// A status, and a text for the page to show.
pub(super) type HttpError = (StatusCode, String);

#[derive(Debug)]
pub(super) struct Watcher {
    sampler: Arc<Sampler>,
    began: Instant,
    cache: Mutex<Cache>,
}

#[derive(Debug, Default)]
struct Cache {
    /// The last snapshot, and when it was finished. It serves every sample taken before then, so
    /// that viewers cannot queue up behind a slow one.
    latest: Option<(Instant, Bytes)>,
    /// The count of each unrouted topic, and when it was last seen to rise.
    unrouted: Arc<HashMap<Topic, (u64, Option<Instant>)>>,
    reasons: Reasons,
}

pub(super) async fn snapshot(
    State(watcher): State<Arc<Watcher>>,
) -> Result<impl IntoResponse, HttpError> {
    Ok(([(header::CONTENT_TYPE, "application/json")], watcher.snapshot().await?))
}

#[derive(Deserialize)]
pub(super) struct Failing {
    queue: QueueName,
}

/// All of the reason of which a snapshot has one line.
pub(super) async fn reason(
    State(watcher): State<Arc<Watcher>>,
    Query(Failing { queue }): Query<Failing>,
) -> Result<Json<String>, HttpError> {
    let whole = watcher.cache.lock().await.reasons.whole(&queue);
    whole.map(Json).ok_or((StatusCode::NOT_FOUND, "That dead letter has gone.".to_owned()))
}

impl Watcher {
    pub(super) fn new(sampler: Arc<Sampler>) -> Self {
        Self { sampler, began: Instant::now(), cache: Mutex::default() }
    }

    pub(super) async fn sample(&self) -> Result<Sample, HttpError> {
        let sample = self.sampler.sample().await;
        sample.map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause.to_string()))
    }

    async fn snapshot(&self) -> Result<Bytes, HttpError> {
        let sample = self.sample().await?;
        let mut cache = self.cache.lock().await;
        if let Some((_, json)) = cache.latest.as_ref().filter(|(at, _)| *at >= sample.at) {
            return Ok(json.clone());
        }
        cache.note_unrouted(&sample);
        let reasons = cache.reasons.refresh(self.sampler.bus(), &sample.stats).await;
        let (unrouted, time) = (Arc::clone(&cache.unrouted), sample.at - self.began);
        let json = compute(move || {
            // A mistake that is being made now matters more than a bigger one of last week.
            let is_recent = |rose| sample.at - rose < RECENT;
            let weight = |row: &TopicStats| {
                unrouted.get(&row.topic).map(|&(count, rose)| (rose.is_some_and(is_recent), count))
            };
            let (troubles, notes) = (troubles_by(&sample.stats, weight), notes(&sample.stats));
            serde_json::to_vec(&Snapshot::new(time, &sample.stats, &troubles, &notes, &reasons))
        });
        let json = Bytes::from(json.await?.map_err(failure)?);
        cache.latest = Some((Instant::now(), json.clone()));
        Ok(json)
    }
}

impl Cache {
    fn note_unrouted(&mut self, sample: &Sample) {
        let rows = sample.stats.topics.iter().filter(|row| row.publishes.unrouted > 0);
        let now = self.latest.is_some().then_some(sample.at);
        let noted = rows.map(|row| {
            let count = row.publishes.unrouted;
            let unchanged = self.unrouted.get(&row.topic).filter(|(last, _)| *last == count);
            (row.topic.clone(), unchanged.copied().unwrap_or((count, now)))
        });
        self.unrouted = Arc::new(noted.collect());
    }
}

/// Keeps work that grows with the exchange off the threads that run the program's handlers.
pub(super) async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, HttpError> {
    spawn_blocking(work).await.map_err(failure)
}

fn failure(cause: impl ToString) -> HttpError {
    (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
}
