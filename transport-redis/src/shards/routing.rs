//! Reads the bindings of all shards from whichever one answers.

use std::{
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use dotroute_core::{
    Error, ErrorKind, Result, internal::BindingChanges, transport::held_for_restoring,
};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;

use super::Shards;
use crate::{
    connection::Connection,
    operations::catalog::{Source, Update},
};

/// How long a shard has to answer before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(250);

/// It stays with one shard, since another has to be read from the start.
pub(super) struct Reader {
    shard: usize,
    /// The revision means nothing on any other.
    connection: Weak<Connection>,
    revision: u64,
}

impl Reader {
    pub(super) fn new(shard: usize) -> Self {
        Self { shard, connection: Weak::new(), revision: 0 }
    }

    pub(super) async fn read(&mut self, shards: &Shards) -> Result<BindingChanges> {
        let (shard, connection, update) = self.ask_in_turn(shards).await?;
        let (revision, replaces_all) = (update.revision, update.is_whole);
        let incomplete = shards.is_incomplete.load(Ordering::Relaxed);
        let changes = BindingChanges { replaces_all, queues: update.into_specs()?, incomplete };
        *self = Self { shard, connection: Arc::downgrade(&connection), revision };
        Ok(changes)
    }

    async fn ask_in_turn(&self, shards: &Shards) -> Result<(usize, Arc<Connection>, Update)> {
        let ask = async |shard: usize, connection: Arc<Connection>| {
            let is_same = self.connection.as_ptr() == Arc::as_ptr(&connection);
            let after = if is_same { self.revision } else { 0 };
            Update::read(&connection, Source::Routing, after)
                .await
                .map(|it| (shard, connection, it))
        };
        let mut candidates =
            (self.shard..shards.connections.len()).chain(0..self.shard).filter_map(|shard| {
                let connection = shards.connections[shard].live().ok()?;
                connection.has_all_bindings.load(Ordering::Relaxed).then(|| ask(shard, connection))
            });
        let (mut asked, mut failure) = (FuturesUnordered::new(), None);
        loop {
            asked.extend(candidates.next());
            match timeout(HEAD_START, asked.next()).await {
                Ok(Some(Ok(answer))) => return Ok(answer),
                Ok(Some(Err(cause))) => failure = Some(cause),
                Ok(None) => return Err(failure.unwrap_or_else(|| why_none(shards))),
                Err(_) => {}
            }
        }
    }
}

fn why_none(shards: &Shards) -> Error {
    match shards.connections.iter().find_map(|it| it.live().err()) {
        Some(cause) if cause.kind() == ErrorKind::Closed => cause,
        Some(cause) => Error::new(
            ErrorKind::Unavailable,
            format!("no shard that is up has all the bindings: {cause}"),
        ),
        None => held_for_restoring(),
    }
}
