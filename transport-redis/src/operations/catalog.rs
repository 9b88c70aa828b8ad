//! A client's copy of the exchange's bindings, kept up by fetching only what changed.

use std::collections::{BTreeMap, BTreeSet};

use dotroute_core::{QueueName, QueueSpec, Result, exchange::Router};

use crate::{connection::Connection, format::spec, lua};

/// Where a queue stands among the targets of the plan being made, if it is one. It is checked
/// against that plan, and so never needs clearing.
pub(crate) type Place = usize;

/// Queues by name, each with its stored spec, which is empty if it was deleted.
pub(crate) type Changes = Vec<(String, String)>;

/// What to read changes of.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The queues that are stored where the connection leads.
    Own,
    /// The same for a shard, since this stamp if it knows that.
    Stamped(u64),
    /// A shard's copies of the bindings of all.
    Copies,
    /// The same for a publish, which has to wait while clients restore their queues.
    Routing,
}

/// All that has changed, up to a revision.
#[derive(Default)]
pub(crate) struct Update {
    /// Whether there are no other queues.
    pub(crate) is_whole: bool,
    changes: Changes,
    pub(crate) revision: u64,
    /// The one of a shard's own catalog, or those of its copies.
    pub(crate) stamps: Vec<u64>,
}

impl Update {
    /// It has every change after the revision `after` that was made before this call.
    pub(crate) async fn read(
        connection: &Connection,
        mut source: Source,
        mut after: u64,
    ) -> Result<Self> {
        // The revision when a whole reading began. Earlier deletions cannot concern it.
        let (mut update, mut began_at) = (Self::default(), 0);
        loop {
            let call = connection.call(&lua::CHANGED_SPECS).arg(after);
            let call = match &mut source {
                Source::Own => call,
                Source::Stamped(stamp) => call.arg(std::mem::take(stamp)),
                Source::Copies => call.arg("copies"),
                Source::Routing => call.arg("routing"),
            };
            let (from, horizon, page): (u64, u64, Changes);
            (from, update.revision, horizon, after, update.stamps, page) = call.run().await?;
            if from == 0 {
                (update.is_whole, update.changes, began_at) = (true, Vec::new(), update.revision);
            } else if from.max(began_at) < horizon {
                after = 0;
                continue;
            }
            update.changes.extend(page);
            if after == 0 {
                return Ok(update);
            }
        }
    }

    /// `None` for a queue that was deleted.
    pub(crate) fn into_specs(self) -> Result<BTreeMap<QueueName, Option<QueueSpec>>> {
        self.changes.into_iter().map(read_change).collect()
    }
}

fn read_change((name, text): (String, String)) -> Result<(QueueName, Option<QueueSpec>)> {
    let name = QueueName::new(&name)?;
    spec::read(&name, &text).map(|spec| (name, spec))
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) router: Router<Place>,
    /// The queues that catch unrouted messages.
    pub(crate) catchers: BTreeSet<QueueName>,
    /// Every change up to this revision is in the router.
    pub(crate) revision: u64,
    /// Whether it is one shard's of several, which cannot tell that a message is unrouted.
    pub(crate) is_shard: bool,
}

impl Catalog {
    pub(crate) fn clear(&mut self) {
        *self = Self { is_shard: self.is_shard, ..Self::default() };
    }

    /// Takes in every change that was made before this call.
    pub(crate) async fn refresh(&mut self, connection: &Connection) -> Result<()> {
        let update = Update::read(connection, Source::Own, self.revision).await?;
        if update.is_whole {
            self.clear();
        }
        self.apply(update.changes).map(|()| self.revision = update.revision)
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
        for change in changes {
            let (name, spec) = read_change(change)?;
            self.catchers.remove(&name);
            match spec {
                Some(mut spec) => {
                    spec.catch_unrouted.take_if(|_| self.is_shard);
                    self.catchers.extend(spec.catch_unrouted().then(|| name.clone()));
                    self.router.set(&name, spec, Place::default);
                }
                None => _ = self.router.remove(&name),
            }
        }
        Ok(())
    }
}
