//! A client's copy of the exchange's bindings, kept up by fetching only what changed.

use std::collections::BTreeSet;

use dotroute_core::{QueueName, Result, exchange::Router};

use crate::{connection::Connection, format::spec, lua};

/// Where a queue stands among the targets of the plan being made, if it is one. It is checked
/// against that plan, and so never needs clearing.
pub(crate) type Place = usize;

/// Queues by name, each with its stored spec, which is empty if it was deleted.
pub(crate) type Changes = Vec<(String, String)>;

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) router: Router<Place>,
    /// The queues that catch unrouted messages.
    pub(crate) catchers: BTreeSet<QueueName>,
    /// Every change up to this revision is in the router.
    pub(crate) revision: u64,
    /// The revision when the router was last empty. Earlier deletions cannot concern it.
    empty_at: u64,
}

impl Catalog {
    /// Takes in every change that was made before this call.
    pub(crate) async fn refresh(&mut self, connection: &Connection) -> Result<()> {
        loop {
            let (latest, horizon, go_on_from, changes): (u64, u64, u64, Changes) =
                connection.call(&lua::CHANGED_SPECS).arg(self.revision).run().await?;
            if self.revision == 0 {
                *self = Self { empty_at: latest, ..Self::default() };
            } else if self.revision.max(self.empty_at) < horizon {
                *self = Self::default();
                continue;
            }
            self.apply(changes)?;
            if go_on_from == 0 {
                self.revision = latest;
                return Ok(());
            }
            self.revision = go_on_from;
        }
    }

    /// Takes in all changes after the revision `since` and up to `latest`, if they are news.
    pub(crate) fn catch_up(&mut self, since: u64, latest: u64, changes: Changes) -> Result<()> {
        if (since..latest).contains(&self.revision) {
            self.apply(changes)?;
            self.revision = latest;
        }
        Ok(())
    }

    fn apply(&mut self, changes: Changes) -> Result<()> {
        for (name, text) in changes {
            let name = QueueName::new(&name)?;
            self.catchers.remove(&name);
            match spec::read(&name, &text)? {
                Some(spec) => {
                    self.catchers.extend(spec.catch_unrouted().then(|| name.clone()));
                    self.router.set(&name, spec, Place::default);
                }
                None => _ = self.router.remove(&name),
            }
        }
        Ok(())
    }
}
