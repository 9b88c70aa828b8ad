//! Where a typed topic would go. The answer comes from the shared sample, so typing costs the
//! backend nothing.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
};
use serde::{Deserialize, Serialize};

use super::watcher::{HttpError, Watcher, compute};
use crate::{
    Pattern, QueueName, Role, Route, Stats, Topic,
    diagnosis::{self, NearMiss},
    exchange::Router,
};

#[derive(Deserialize)]
pub(super) struct Question {
    topic: String,
    /// The queue that the viewer expects it to reach, if one is selected.
    #[serde(default)]
    queue: String,
}

#[derive(Serialize)]
pub(super) struct Trace {
    topic: Topic,
    routes: Vec<Route>,
    misses: Vec<Miss>,
    /// Why it misses the selected queue, if bindings are not the whole reason.
    excuse: Option<&'static str>,
}

#[derive(Serialize)]
struct Miss {
    pattern: Pattern,
    queues: Vec<QueueName>,
    why: Vec<String>,
}

pub(super) async fn trace(
    State(watcher): State<Arc<Watcher>>,
    Query(question): Query<Question>,
) -> Result<Json<Trace>, HttpError> {
    let topic = Topic::new(&question.topic);
    let topic = topic.map_err(|cause| (StatusCode::BAD_REQUEST, cause.to_string()))?;
    let stats = watcher.sample().await?.stats;
    compute(move || Json(Trace::new(topic, &question.queue, &stats))).await
}

impl Trace {
    fn new(topic: Topic, queue: &str, stats: &Stats) -> Self {
        let mut router = Router::default();
        for queue in &stats.queues {
            router.set(&queue.name, queue.spec.clone(), || ());
        }
        let routes = router.explain(&topic);
        let mut misses = match stats.queue(queue) {
            None => diagnosis::near_misses(&topic, stats),
            Some(queue) => {
                let (mut alone, mut queue) = (Stats::default(), queue.clone());
                queue.spec.observer = None;
                alone.queues.push(queue);
                diagnosis::near_misses(&topic, &alone)
            }
        };
        // A typo is worth showing even for a routed topic: a queue bound by `#` would hide it.
        let is_routed = routes.iter().any(|route| route.role == Role::Bound);
        if misses.iter().any(NearMiss::is_typo) || (is_routed && stats.queue(queue).is_none()) {
            misses.retain(NearMiss::is_typo);
        }
        let is_reached = routes.iter().any(|route| route.queue == queue);
        if is_reached {
            misses.clear();
        }
        let excuse = stats.queue(queue).filter(|_| !is_reached).and_then(|queue| {
            let catches = queue.spec.catch_unrouted();
            let excuse =
                catches.then_some("It catches what is unrouted, and this topic is routed.");
            excuse.or(queue.spec.bindings.is_empty().then_some("It has no bindings."))
        });
        let misses = misses.iter().map(|miss| Miss {
            pattern: miss.pattern().clone(),
            queues: miss.queues().to_vec(),
            why: miss.reason().parts().into_iter().map(str::to_owned).collect(),
        });
        Self { topic, routes, misses: misses.collect(), excuse }
    }
}
