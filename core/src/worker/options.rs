//! How a subscription runs its messages, and which queues that can go with.

use std::time::Duration;

use crate::{Error, Result, limits, retry::RetryPolicy};

#[derive(Clone, Debug)]
pub struct WorkerOptions {
    /// `None` for a stream, whose reader takes as many as it likes.
    pub concurrency: Option<usize>,
    /// For a batch handler, which takes messages as a stream's reader does: how many at a time.
    pub batch: Option<u16>,
    pub prefetch: Option<usize>,
    pub retry: RetryPolicy,
    pub keyed: bool,
    /// Whether other consumers could use what this one has prefetched.
    pub shared: bool,
    /// For how long a message that it cannot decode is left to others.
    pub defers_undecodable: Option<Duration>,
    /// That of its session.
    pub liveness: Duration,
}

impl WorkerOptions {
    pub(crate) fn defers(&self) -> bool {
        self.retry.is_stored || self.defers_undecodable.is_some()
    }

    /// Refuses what would break the order that such a queue promises.
    pub(crate) fn check(&self, is_partitioned: bool, is_single_active: bool) -> Result<()> {
        let order = match (self.keyed, is_partitioned) {
            (true, true) => {
                return Err(Error::invalid(
                    "partitions keep each key in order by themselves; leave out `order_by`",
                ));
            }
            (true, false) => "`order_by`",
            (false, true) => "partitions",
            (false, false) if is_single_active && self.defers_undecodable.is_some() => {
                "a single-active queue"
            }
            (false, false) => return Ok(()),
        };
        let (what, way_out) = if self.defers_undecodable.is_some() {
            (
                "a message that `defer_undecodable` puts off",
                "leave that out, and upgrade consumers before publishers",
            )
        } else if self.retry.is_stored {
            ("a stored retry", "use `Retry::attempts(..).backoff(..)`, which waits in the worker")
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "{what} gives up its place, so it cannot go with {order}; {way_out}"
        )))
    }
}

pub(crate) fn check_count(what: &str, count: Option<usize>) -> Result<()> {
    let most = limits::MAX_PREFETCH;
    match count {
        Some(count) if !(1..=most).contains(&count) => {
            Err(Error::invalid(format!("a {what} of {count} is not possible; choose 1 to {most}")))
        }
        _ => Ok(()),
    }
}
