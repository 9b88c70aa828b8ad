//! What a connection may ask and be told, given the capabilities that it agreed on.

use super::protocol::{Reply, Request};
use crate::{
    Error, ErrorKind, Result, limits,
    transport::{Answer, Capabilities, Capability, Publication, Query, Run, Terms},
};

/// Refuses a request that is past a limit, or needs a capability that was not agreed on.
pub(super) fn check(request: &Request<'_>, capabilities: Capabilities) -> Result<()> {
    let too_many = |what: &str, items: &str| {
        let limit = limits::BATCH_MESSAGES;
        let message = format!("{what} has over {limit} {items}; split it into several");
        Err(Error::new(ErrorKind::TooLarge, message))
    };
    match request {
        Request::Declare(declaration) => capabilities.allow(declaration.needs()),
        Request::Publish { messages, follows, .. } => {
            capabilities.allow(follows.map(|_| Capability::Pipelining))?;
            capabilities.allow(messages.iter().flat_map(Publication::needs))
        }
        Request::Consume(spec) => capabilities.allow(spec.needs()),
        Request::Trade { outcomes, .. } => {
            if outcomes.iter().map(|run| usize::from(run.count)).sum::<usize>()
                > limits::BATCH_MESSAGES
            {
                return too_many("a trade", "outcomes");
            } else if outcomes.iter().any(|run| run.count > 1 && run.verdict.failure().is_some()) {
                return Err(Error::invalid(
                    "a failure is stated for several messages; state it for each",
                ));
            }
            outcomes.iter().try_for_each(|outcome| capabilities.allow(outcome.verdict.needs()))
        }
        Request::Inspect(query) => match &**query {
            Query::Specs(queues) if queues.len() > limits::BATCH_MESSAGES => {
                too_many("a query", "queues")
            }
            query => capabilities.allow(query.needs()),
        },
        Request::Manage(command) => capabilities.allow(command.needs()),
        Request::Heartbeat | Request::Close { .. } | Request::Goodbye => Ok(()),
    }
}

/// A client that knows no schedule sees those messages as ready, so that its counters add up.
pub(super) fn fit_answer(mut answer: Answer, capabilities: Capabilities) -> Answer {
    if let Answer::Stats(stats) = &mut answer
        && !capabilities.contains(Capability::Scheduling)
    {
        stats.queues.iter_mut().for_each(|it| it.ready += std::mem::take(&mut it.scheduled));
    }
    answer
}

/// Such a client could not read a delivery's history.
pub(super) fn fit_runs(runs: &mut [Run], capabilities: Capabilities) {
    if !capabilities.contains(Capability::Scheduling) {
        runs.iter_mut().for_each(|run| run.history = None);
    }
}

/// A client that knows no terms hears only of an eviction, as if its queue had gone.
pub(super) fn fit_terms(consumer: u64, terms: Terms, capabilities: Capabilities) -> Option<Reply> {
    if capabilities.contains(Capability::Lanes) || capabilities.contains(Capability::FlowControl) {
        return Some(Reply::Terms { consumer, terms });
    }
    terms.evicted.then_some(Reply::Gone { consumer })
}
