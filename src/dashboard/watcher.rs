//! Turns each sample into the page's JSON once, for all viewers.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use tokio::{sync::Mutex, task::spawn_blocking, time::Instant};

use super::{picture::Picture, reasons::Reasons};
use crate::{
    Bytes, Topic, TopicStats,
    diagnosis::trouble::troubles_by,
    metrics::sampler::{Sample, Sampler},
};

/// For this long after its count rose, an unrouted topic is listed before the others.
const RECENT: Duration = Duration::from_secs(60);

/// A status, and a text for the page to show.
pub(super) type Refusal = (StatusCode, String);

#[derive(Debug)]
pub(super) struct Watcher {
    sampler: Arc<Sampler>,
    began: Instant,
    memory: Mutex<Memory>,
}

#[derive(Debug, Default)]
struct Memory {
    /// The last picture, and when it was finished. It serves every sample taken before then, so
    /// that viewers cannot queue up behind a slow drawing.
    drawn: Option<(Instant, Bytes)>,
    /// The count of each unrouted topic, and when it was last seen to rise.
    unrouted: Arc<HashMap<Topic, (u64, Option<Instant>)>>,
    reasons: Reasons,
}

pub(super) async fn picture(
    State(watcher): State<Arc<Watcher>>,
) -> Result<impl IntoResponse, Refusal> {
    Ok(([(header::CONTENT_TYPE, "application/json")], watcher.picture().await?))
}

impl Watcher {
    pub(super) fn new(sampler: Arc<Sampler>) -> Self {
        Self { sampler, began: Instant::now(), memory: Mutex::default() }
    }

    pub(super) async fn sample(&self) -> Result<Sample, Refusal> {
        let sample = self.sampler.sample().await;
        sample.map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause.to_string()))
    }

    async fn picture(&self) -> Result<Bytes, Refusal> {
        let sample = self.sample().await?;
        let mut memory = self.memory.lock().await;
        if let Some((_, json)) = memory.drawn.as_ref().filter(|(at, _)| *at >= sample.at) {
            return Ok(json.clone());
        }
        memory.note_unrouted(&sample);
        let reasons = memory.reasons.refresh(self.sampler.bus(), &sample.stats).await;
        let (unrouted, time) = (Arc::clone(&memory.unrouted), sample.at - self.began);
        let json = compute(move || {
            // A mistake that is being made now matters more than a bigger one of last week.
            let is_recent = |rose| sample.at - rose < RECENT;
            let weight = |row: &TopicStats| {
                unrouted.get(&row.topic).map(|&(count, rose)| (rose.is_some_and(is_recent), count))
            };
            let troubles = troubles_by(&sample.stats, weight);
            serde_json::to_vec(&Picture::new(time, &sample.stats, &troubles, &reasons))
        });
        let json = Bytes::from(json.await?.map_err(failure)?);
        memory.drawn = Some((Instant::now(), json.clone()));
        Ok(json)
    }
}

impl Memory {
    fn note_unrouted(&mut self, sample: &Sample) {
        let rows = sample.stats.topics.iter().filter(|row| row.publishes.unrouted > 0);
        let now = self.drawn.is_some().then_some(sample.at);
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
) -> Result<T, Refusal> {
    spawn_blocking(work).await.map_err(failure)
}

fn failure(cause: impl ToString) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
}
