//! Holds a publish's confirmation back until replicas have it.

use std::time::Duration;

use dotroute_core::{Error, ErrorKind, Result};

use super::{refusal, socket::Socket};

pub(crate) struct Replicas {
    pub(crate) wanted: u16,
    pub(crate) timeout: Duration,
    /// For publishes alone. `WAIT` covers only its own connection's writes, and blocks all behind it.
    pub(crate) connection: Socket,
}

impl Replicas {
    /// Refuses a user who may not wait, before any message depends on it.
    pub(crate) async fn check(&self, master: &str) -> Result<()> {
        self.wait_for(0, master).await.map(drop)
    }

    /// Returns once they hold all that the connection wrote. That covers a repeated publish too:
    /// it counts a step, and replicas get that write after the first attempt's.
    pub(crate) async fn confirm(&self, master: &str) -> Result<()> {
        let Self { wanted, timeout, .. } = *self;
        let holders = self.wait_for(wanted, master).await.map_err(Error::perhaps_stored)?;
        if holders < wanted.into() {
            let message = format!(
                "Redis at {master} stored the publish, but only {holders} of {wanted} replicas \
                 confirmed it in {timeout:?}; check them with `INFO replication`, or lower `replicas`"
            );
            return Err(Error::new(ErrorKind::Timeout, message).perhaps_stored());
        }
        Ok(())
    }

    async fn wait_for(&self, count: u16, master: &str) -> Result<u64> {
        let mut wait = redis::cmd("WAIT");
        // Zero would be for ever.
        wait.arg(count).arg(self.timeout.as_millis().max(1));
        let holders = wait.query_async(&mut *self.connection.clone()).await;
        holders.map_err(|error| refusal::explain(&error, master, None))
    }
}
