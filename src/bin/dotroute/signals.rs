//! Ctrl-C and SIGTERM: the first asks a command to stop, and the second to stop at once.

use std::{io, time::Duration};

use anyhow::{Result, bail};
use tokio::sync::watch;

/// How long the process may live after the second signal.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// How many have come.
#[derive(Clone)]
pub(crate) struct Signals(watch::Receiver<u8>);

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        #[cfg(unix)]
        let (mut interrupt, mut terminate) = {
            use tokio::signal::unix::{SignalKind, signal};
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        #[cfg(windows)]
        let (mut interrupt, mut terminate) =
            (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);

        let (count, signals) = watch::channel(0_u8);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                count.send_modify(|count| *count = count.saturating_add(1));
            }
        });
        tokio::spawn(Self(signals.clone()).exit_if_ignored());
        Ok(Self(signals))
    }

    /// A command that is blocked, as on a standard error that nobody reads, sees no signal. For the
    /// same reason, this says nothing.
    async fn exit_if_ignored(self) {
        self.stop_now().await;
        tokio::time::sleep(EXIT_GRACE).await;
        std::process::exit(1);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        *self.0.borrow() > 0
    }

    pub(crate) async fn stop(&self) {
        self.reach(1).await;
    }

    pub(crate) async fn stop_now(&self) {
        self.reach(2).await;
    }

    /// Runs work that has nothing to finish when it is asked to stop.
    pub(crate) async fn interrupt<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            result = work => result,
            () = self.stop() => bail!("interrupted"),
        }
    }

    async fn reach(&self, count: u8) {
        // It fails only when the runtime is ending, which is as good a reason to stop.
        self.0.clone().wait_for(|seen| *seen >= count).await.ok();
    }
}
