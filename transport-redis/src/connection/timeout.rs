//! A limit on how long Redis may take to answer.

use std::time::Duration;

use dotroute_core::{Error, ErrorKind, Result};

/// Gives up on `work` after `limit`, as on a lost connection.
pub(crate) async fn within<T>(
    limit: Duration,
    endpoint: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(no_answer(limit, endpoint)))
}

pub(super) fn no_answer(limit: Duration, endpoint: &str) -> Error {
    let message = format!(
        "Redis at {endpoint} did not answer in {limit:?}; check that it runs and can be reached"
    );
    Error::new(ErrorKind::Disconnected, message)
}
