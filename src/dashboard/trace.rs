//! Where a typed topic would go. The answer comes from the shared sample, so typing costs the
//! backend nothing.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
};
use serde::{Deserialize, Serialize};

use super::watcher::{Refusal, Watcher, compute};
use crate::{Pattern, QueueName, Role, Route, Stats, Topic, diagnosis, exchange::Router};

#[derive(Deserialize)]
pub(super) struct Question {
    topic: String,
}

#[derive(Serialize)]
pub(super) struct Trace {
    topic: Topic,
    routes: Vec<Route>,
    /// Only if the topic is unrouted.
    misses: Vec<Miss>,
}

#[derive(Serialize)]
struct Miss {
    pattern: Pattern,
    queues: Vec<QueueName>,
    why: String,
}

pub(super) async fn trace(
    State(watcher): State<Arc<Watcher>>,
    Query(question): Query<Question>,
) -> Result<Json<Trace>, Refusal> {
    let topic = Topic::new(&question.topic);
    let topic = topic.map_err(|cause| (StatusCode::BAD_REQUEST, cause.to_string()))?;
    let stats = watcher.sample().await?.stats;
    compute(move || Json(Trace::new(topic, &stats))).await
}

impl Trace {
    fn new(topic: Topic, stats: &Stats) -> Self {
        let mut router = Router::default();
        for queue in &stats.queues {
            router.set(&queue.name, queue.spec.clone(), || ());
        }
        let routes = router.explain(&topic);
        let mut misses = Vec::new();
        if !routes.iter().any(|route| route.role == Role::Bound) {
            misses.extend(diagnosis::near_misses(&topic, stats).into_iter().map(|miss| Miss {
                pattern: miss.pattern().clone(),
                queues: miss.queues().to_vec(),
                why: miss.to_string(),
            }));
        }
        Self { topic, routes, misses }
    }
}
