//! Brings one shard's copy of another's bindings up to date.
//!
//! A shard gives each state of its own catalog a *stamp*, and a copy has the stamp that it was made from.
//! So any client can change a copy, by compare-and-set on that.
//!
//! If a shard does not know a copy's stamp, it may have lost state. The copy then keeps the bindings that
//! the shard lacks, as *orphans*, so that publishes still meet that shard and wait while it is restored.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use dotroute_core::{
    QueueName, QueueSpec, Result,
    internal::shard_of,
    limits::{RESTORE_HOLD, TIME_TO_RETURN},
};
use serde_json::json;

use crate::{
    connection::Connection,
    format::unreadable,
    lua,
    operations::catalog::{Source, Update},
};

const ORPHANS_KEPT: Duration = TIME_TO_RETURN.saturating_add(RESTORE_HOLD);

/// `None` for a queue that was deleted.
type Specs = BTreeMap<QueueName, Option<QueueSpec>>;

/// What a shard has said of itself.
pub(super) struct State {
    pub(super) connection: Arc<Connection>,
    /// Of its own catalog, and the latest of those that all shards are known to have.
    pub(super) stamp: u64,
    pub(super) spread: u64,
    /// For each shard: the stamp of its copy, and for how long that has had orphans, or 0.
    copies: Vec<u64>,
    orphaned_millis: Vec<u64>,
    pub(super) is_restoring: bool,
    pub(super) is_restoring_overdue: bool,
}

impl State {
    pub(super) async fn read(connection: Arc<Connection>, shards: usize) -> Result<Self> {
        let (stamp, spread, copies, orphaned_millis, is_restoring, is_restoring_overdue): (
            _,
            _,
            Vec<_>,
            Vec<_>,
            _,
            _,
        ) = connection.call(&lua::SHARD_STATE).on_control().run().await?;
        if copies.len() != shards || orphaned_millis.len() != shards {
            return Err(unreadable("a shard's state"));
        }
        Ok(Self {
            connection,
            stamp,
            spread,
            copies,
            orphaned_millis,
            is_restoring,
            is_restoring_overdue,
        })
    }
}

/// Where the bindings of the shard `home` are read: there, or while it is down from the latest copy.
pub(super) struct Origin<'a> {
    state: &'a State,
    home: usize,
    is_home: bool,
}

impl<'a> Origin<'a> {
    pub(super) fn find(states: &'a [Result<State>], home: usize) -> Result<Self> {
        match &states[home] {
            Ok(state) => Ok(Self { state, home, is_home: true }),
            Err(cause) => {
                let copies = states.iter().flatten().filter(|it| it.copies[home] > 0);
                let latest =
                    copies.max_by_key(|it| it.copies[home]).ok_or_else(|| cause.clone())?;
                Ok(Self { state: latest, home, is_home: false })
            }
        }
    }

    /// Returns the stamp that `target` then has at least.
    pub(super) async fn update(&self, target: &State) -> Result<u64> {
        let Self { state, home, is_home } = *self;
        let (mut had, wanted) =
            (target.copies[home], if is_home { state.stamp } else { state.copies[home] });
        let prunes = is_home
            && target.orphaned_millis[home] > ORPHANS_KEPT.as_millis() as u64
            && !(state.is_restoring || state.is_restoring_overdue);
        if had == wanted && had > 0 && !prunes {
            return Ok(had);
        }
        loop {
            // Always after `had` was read, so that a copy never goes back in time.
            let source = if is_home {
                Source::Stamped(if prunes { 0 } else { had })
            } else {
                Source::Copies
            };
            let update = Update::read(&state.connection, source, 0).await?;
            let stamp =
                update.stamps.get(if is_home { 0 } else { home }).copied().unwrap_or_default();
            let (is_whole, mut changes, mut orphans) = (update.is_whole, self.own_in(update)?, "");
            if is_whole {
                let copy =
                    self.own_in(Update::read(&target.connection, Source::Copies, 0).await?)?;
                // Another copy may have orphans of its own.
                orphans =
                    if compare(&mut changes, copy, prunes) || !is_home { "mark" } else { "clear" };
            }
            let text = |spec: &Option<QueueSpec>| spec.as_ref().map(routing).unwrap_or_default();
            let changes =
                Vec::from_iter(changes.iter().map(|(queue, spec)| (queue.as_str(), text(spec))));
            let call = target.connection.call(&lua::COPY_BINDINGS).arg((home, had, stamp, orphans));
            match call.arg(&changes).run::<u64>().await? {
                found if found == had => return Ok(stamp),
                // Another client was quicker.
                found if found >= wanted.min(stamp) => return Ok(found),
                found => had = found,
            }
        }
    }

    fn own_in(&self, update: Update) -> Result<Specs> {
        let mut specs = update.into_specs()?;
        specs.retain(|queue, _| shard_of(queue, self.state.copies.len()) == self.home);
        Ok(specs)
    }
}

/// Reduces `all` that a shard has to what changes in a `copy`. Says whether that is left with orphans.
fn compare(all: &mut Specs, copy: Specs, prunes: bool) -> bool {
    let mut has_orphans = false;
    all.retain(|_, spec| spec.is_some());
    for (queue, copied) in copy.into_iter().filter_map(|(queue, spec)| Some((queue, spec?))) {
        let exact = all.remove(&queue).flatten();
        let next = if prunes { exact.clone() } else { Some(with_orphans(exact.clone(), &copied)) };
        has_orphans |= next.as_ref().map(routing) != exact.as_ref().map(routing);
        if next.as_ref().map(routing) != Some(routing(&copied)) {
            all.insert(queue, next);
        }
    }
    has_orphans
}

fn with_orphans(exact: Option<QueueSpec>, copied: &QueueSpec) -> QueueSpec {
    let Some(mut spec) = exact else { return copied.clone() };
    // An observer can be offered a message by name, so a binding too many would not be harmless.
    if !spec.observer() {
        spec.bindings.extend(copied.bindings.iter().cloned());
        spec.catch_unrouted = Some(spec.catch_unrouted() || copied.catch_unrouted());
    }
    spec
}

/// All of a spec that routing depends on, as a copy has it.
fn routing(spec: &QueueSpec) -> String {
    let (bindings, observer, catches) = (&spec.bindings, spec.observer(), spec.catch_unrouted());
    json!({ "bindings": bindings, "observer": observer, "catch_unrouted": catches }).to_string()
}

/// Whether other shards must know of a change from one to the other.
pub(crate) fn changes_routing(before: Option<&QueueSpec>, after: Option<&QueueSpec>) -> bool {
    let of = |spec: Option<&QueueSpec>| spec.filter(|it| has_routes(it)).map(routing);
    of(before) != of(after)
}

pub(crate) fn has_routes(spec: &QueueSpec) -> bool {
    !spec.bindings.is_empty() || spec.catch_unrouted()
}

#[test]
fn a_copy_keeps_what_its_shard_has_lost_until_it_is_pruned() {
    let specs = |rows: &[(&str, Option<&[&str]>)]| {
        let spec = |bindings| serde_json::from_value(json!({ "bindings": bindings })).unwrap();
        Specs::from_iter(
            rows.iter().map(|(queue, bindings)| (queue.parse().unwrap(), bindings.map(spec))),
        )
    };
    let copy = specs(&[
        ("same", Some(&["a"])),
        ("narrower", Some(&["a", "b"])),
        ("deleted", Some(&["a"])),
        ("lost", Some(&["a"])),
    ]);
    let home = specs(&[
        ("same", Some(&["a"])),
        ("narrower", Some(&["a"])),
        ("deleted", None),
        ("new", Some(&["c"])),
    ]);
    let changes = |prunes| {
        let mut changes = home.clone();
        (compare(&mut changes, copy.clone(), prunes), changes)
    };
    assert_eq!(changes(false), (true, specs(&[("new", Some(&["c"]))])));
    let exact = specs(&[
        ("narrower", Some(&["a"])),
        ("deleted", None),
        ("lost", None),
        ("new", Some(&["c"])),
    ]);
    assert_eq!(changes(true), (false, exact));
}
