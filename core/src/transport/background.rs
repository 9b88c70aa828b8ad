//! A runtime of dotroute's own, for what must go on whatever a program does to its runtime.
//!
//! One blocked handler can stop all of a tokio runtime's sockets and timers, even while its other
//! threads are idle.

use std::sync::LazyLock;

use tokio::{
    runtime::{Builder, Handle, Runtime},
    task::JoinSet,
};

use crate::{Error, ErrorKind, Result};

static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("dotroute").enable_all().build().map_err(failed)
});

fn failed(cause: impl std::fmt::Display) -> Error {
    let message =
        format!("dotroute's own thread failed: {cause}; check the limits of this process");
    Error::new(ErrorKind::Backend, message)
}

/// The runtime. It is started by the first call, and lasts as long as the process.
pub fn handle() -> Result<&'static Handle> {
    RUNTIME.as_ref().map(Runtime::handle).map_err(Error::clone)
}

/// Runs `work` there, and stops it if this is dropped.
pub async fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut task = JoinSet::new();
    task.spawn_on(work, handle()?);
    task.join_next().await.ok_or_else(|| failed("it has no task"))?.map_err(failed)?
}
