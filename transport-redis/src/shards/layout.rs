//! Which slots an exchange has: finding that out, or choosing them for a new one.
//!
//! A shard's keys have the hash tag `{EXCHANGE:TAG}`. Shard 0 has the tag 0, and the others the lowest that
//! spread them evenly, so a client can find one by trying when shard 0 is down.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dotroute_core::{Error, ErrorKind, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use itertools::Itertools;
use redis::{Pipeline, Value};
use tokio::time::{sleep, timeout};

use crate::{
    connection::{
        Caller,
        cluster::{Cluster, SlotMap},
        node::{ANSWER_TIME, Node, no_listener},
        timeout::within,
    },
    format::layout::Layout,
};

/// How many tags are tried for the list, and considered for a new exchange.
const TRIED: u32 = 256;
const CONSIDERED: u32 = 4_096;
/// How long shard 0 has to answer before the others are sought, and how long they then have.
const HEAD_START: Duration = Duration::from_millis(250);
const SEARCH_TIME: Duration = Duration::from_secs(2);

/// What [`find`] has found, or chosen.
pub(crate) struct Found {
    pub(crate) layout: Layout,
    /// Those of its shards, if there are several.
    pub(crate) slots: Vec<u16>,
    pub(crate) is_new: bool,
}

/// The layout that the exchange has, or else a new one of the `stated` size.
pub(crate) async fn find(
    cluster: &mut Cluster,
    exchange: &str,
    stated: Option<usize>,
) -> Result<Found> {
    let search = Search::begin(cluster, exchange).await?;
    let existing = search.existing().await?;
    let is_new = existing.is_none();
    let layout = match existing {
        Some(layout) => layout,
        None if stated.unwrap_or(1) == 1 => Layout::single(),
        None => search.choose(stated.unwrap_or(1)).await?,
    };
    if let Some(stated) = stated.filter(|&stated| stated != layout.0.len()) {
        let has = layout.0.len();
        let message = format!(
            "the exchange {exchange:?} was made with shards={has}, and that cannot change to {stated}; \
             leave `shards` out, or use another exchange"
        );
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    let slots =
        if layout.0.len() > 1 { search.slots(layout.0.iter().copied()).await? } else { Vec::new() };
    Ok(Found { layout, slots, is_new })
}

struct Search<'a> {
    exchange: &'a str,
    map: SlotMap,
}

impl<'a> Search<'a> {
    async fn begin(cluster: &mut Cluster, exchange: &'a str) -> Result<Self> {
        Ok(Self { exchange, map: cluster.map(&Caller::meta_key(exchange, 0)).await? })
    }

    async fn slots(&self, tags: impl Iterator<Item = u32>) -> Result<Vec<u16>> {
        let mut commands = Pipeline::new();
        for tag in tags {
            commands.cmd("CLUSTER").arg("KEYSLOT").arg(Caller::meta_key(self.exchange, tag));
        }
        let (node, mut socket) = (&self.map.asked, self.map.socket.clone());
        let slots =
            async { commands.query_async(&mut *socket).await.map_err(|it| node.explain(&it)) };
        within(ANSWER_TIME, &node.name, slots).await
    }

    /// `None` if no shard knows the exchange.
    async fn existing(&self) -> Result<Option<Layout>> {
        let first = async {
            let master = self.map.master(self.map.slot)?;
            within(ANSWER_TIME, &master.name, self.ask(master, &[0])).await?.swap_remove(0)
        };
        let mut first = std::pin::pin!(first);
        let said = tokio::select! {
            said = &mut first => said,
            Ok(Some(layout)) = async { sleep(HEAD_START).await; self.ask_others().await } => return Ok(Some(layout)),
        };
        match said {
            Ok(Some(layout)) => Ok(Some(layout)),
            Err(cause) if cause.kind() != ErrorKind::Disconnected => Err(cause),
            // Shard 0 may have lost its state, or be down.
            said => self.ask_others().await?.map_or(said, |layout| Ok(Some(layout))),
        }
    }

    async fn ask_others(&self) -> Result<Option<Layout>> {
        let slots = (1..).zip(self.slots(1..TRIED).await?);
        let by_master = slots.filter_map(|(tag, slot)| Some((self.map.master(slot).ok()?, tag)));
        let by_master = by_master.into_group_map_by(|(master, _)| Arc::clone(&master.name));
        let mut answers = FuturesUnordered::from_iter(by_master.into_values().map(async |tags| {
            let numbers = Vec::from_iter(tags.iter().map(|(_, tag)| *tag));
            timeout(SEARCH_TIME, self.ask(tags[0].0, &numbers)).await
        }));
        // Any of them may be down too, or closed to this user.
        while let Some(answer) = answers.next().await {
            if let Some(layout) = answer.into_iter().flatten().flatten().flatten().flatten().next()
            {
                return Ok(Some(layout));
            }
        }
        Ok(None)
    }

    /// What `master` has under each of these tags.
    async fn ask(&self, master: &Node, tags: &[u32]) -> Result<Vec<Result<Option<Layout>>>> {
        let socket = master.connect(no_listener).await?;
        let read = async |&tag: &u32| {
            let mut command = redis::cmd("HMGET");
            command.arg(Caller::meta_key(self.exchange, tag)).arg(&["epoch", "shards"]);
            let answer = command.query_async(&mut *socket.clone()).await;
            match answer.map_err(|error| master.explain(&error))? {
                (Value::Nil, _) => Ok(None),
                (_, None::<String>) => Ok(Some(Layout::single())),
                (_, Some(text)) => Layout::parse(&text).map(Some),
            }
        };
        Ok(futures::future::join_all(tags.iter().map(read)).await)
    }

    async fn choose(&self, count: usize) -> Result<Layout> {
        let slots = self.slots(0..CONSIDERED).await?;
        let masters = slots.iter().map(|&slot| Ok((slot, &*self.map.master(slot)?.name)));
        Ok(spread_evenly(&masters.collect::<Result<Vec<_>>>()?, count))
    }
}

/// Chooses among tags, given each one's slot and master. A master gets another only when all have as many.
fn spread_evenly(candidates: &[(u16, &str)], count: usize) -> Layout {
    let (mut tags, mut taken) = (Vec::new(), HashMap::<&str, usize>::new());
    let mut left = Vec::from_iter((0..).zip(candidates).unique_by(|(_, (slot, _))| *slot));
    while tags.len() < count
        && let Some(place) = left.iter().position_min_by_key(|(_, (_, master))| taken.get(master))
    {
        let (tag, (_, master)) = left.remove(place);
        *taken.entry(master).or_default() += 1;
        tags.push(tag);
    }
    Layout(tags.into())
}

#[test]
fn masters_take_turns_and_no_slot_is_used_twice() {
    let candidates =
        [(1, "a"), (2, "a"), (9, "b"), (9, "b"), (3, "a"), (5, "c"), (8, "b"), (6, "c")];
    assert_eq!(*spread_evenly(&candidates, 2).0, [0, 2]);
    assert_eq!(*spread_evenly(&candidates, 6).0, [0, 2, 5, 1, 6, 7]);
    let layout = spread_evenly(&candidates, 4);
    assert_eq!(Layout::parse(&layout.text()).unwrap(), layout);
    assert!(["", "1 0", "0 2 2", "0 x"].iter().all(|text| Layout::parse(text).is_err()));
}
