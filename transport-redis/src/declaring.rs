//! Changes a queue's spec by compare-and-set, so that core alone merges specs.

use std::{sync::Arc, time::Duration};

use dotroute_core::{
    Pattern, QueueName, QueueSpec, Result,
    transport::{Capability, Declaration, DeleteIf, queue_not_found},
};
use redis::Cmd;
use serde_json::json;

use crate::{
    connection::Connection,
    format::spec::{Stored, parse, read},
    lua,
    shards::{Need, Shards, changes_routing, has_routes},
};

/// Where a queue is.
pub(crate) struct Home<'a> {
    pub(crate) connection: Arc<Connection>,
    /// If there are several: all shards, and the number of this one.
    pub(crate) shards: Option<(&'a Shards, usize)>,
}

impl Home<'_> {
    /// For a shard: the queue's spec as it is stored, since much depends on what changes.
    async fn first_guess(&self, queue: &QueueName) -> Result<String> {
        match self.shards {
            Some(_) => {
                self.connection.call(&lua::SET_SPEC).queue(queue).arg((false, "")).run().await
            }
            None => Ok(String::new()),
        }
    }

    /// Makes a change of `queue` here, from one spec to another, and then on the other shards.
    async fn change<T>(
        &self,
        queue: &QueueName,
        [before, after]: [Option<&QueueSpec>; 2],
        is_restoring: bool,
        here: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some((shards, number)) = self.shards else { return here.await };
        let need = match changes_routing(before, after) {
            _ if is_restoring => Need::AllThatReturn,
            _ if queue.is_private() && !after.is_some_and(has_routes) => Need::Home,
            true => Need::All,
            false => Need::AllUnlessSpread,
        };
        if need == Need::All {
            shards.await_all().await?;
        }
        let result = here.await?;
        shards.spread(number, queue, need).await.map(|()| result)
    }
}

pub(crate) async fn declare(home: &Home<'_>, declaration: &Declaration) -> Result<QueueSpec> {
    change(home, &declaration.queue, Some(declaration), |current| declaration.apply(current)).await
}

/// Returns whether the queue had the binding.
pub(crate) async fn unbind(home: &Home<'_>, queue: &QueueName, pattern: &Pattern) -> Result<bool> {
    let mut was_bound = false;
    let remove = |current: Option<&QueueSpec>| {
        let mut spec = current.ok_or_else(|| queue_not_found(queue))?.clone();
        was_bound = spec.bindings.remove(pattern);
        Ok(spec)
    };
    change(home, queue, None, remove).await.map(|_| was_bound)
}

/// Returns whether that changed the queue.
pub(crate) async fn pause(home: &Home<'_>, queue: &QueueName, paused: bool) -> Result<bool> {
    let mut was_paused = false;
    let set = |current: Option<&QueueSpec>| {
        let mut spec = current.ok_or_else(|| queue_not_found(queue))?.clone();
        (was_paused, spec.paused) = (spec.paused(), paused.then_some(true));
        Ok(spec)
    };
    change(home, queue, None, set).await.map(|_| was_paused != paused)
}

/// Counts the messages that went with it.
pub(crate) async fn delete(
    home: &Home<'_>,
    queue: &QueueName,
    condition: Option<DeleteIf>,
) -> Result<u64> {
    let before = read(queue, &home.first_guess(queue).await?)?;
    let conditions = condition.map(|it| (it != DeleteIf::Empty, it != DeleteIf::Unused));
    home.change(
        queue,
        [before.as_ref(), None],
        false,
        home.connection.call(&lua::DELETE).queue(queue).arg(conditions).run(),
    )
    .await
}

/// Without shards the first guess is that the queue is new, which makes a subscription one round trip.
async fn change(
    home: &Home<'_>,
    queue: &QueueName,
    declaration: Option<&Declaration>,
    mut apply: impl FnMut(Option<&QueueSpec>) -> Result<QueueSpec>,
) -> Result<QueueSpec> {
    let (connection, mut expected) = (&home.connection, home.first_guess(queue).await?);
    loop {
        let (current, unknown) = parse(queue, &expected)?.map(|it| (it.spec, it.unknown)).unzip();
        let result = apply(current.as_ref());
        let mut call =
            connection.call(&lua::SET_SPEC).queue(queue).arg(declaration.is_some()).arg(&expected);
        // Even one that changes nothing, since it mends a queue that has lost its hash.
        if let Ok(spec) = &result {
            let stored = Stored::new(spec, unknown.unwrap_or_default());
            let is_same = current.as_ref() == Some(spec);
            call = if is_same { call.arg(&expected) } else { call.arg(json!(stored).to_string()) };
            call = call.args(|command| write(command, queue, &stored, current.as_ref()));
        }
        let specs = [current.as_ref(), result.as_ref().ok().or(current.as_ref())];
        let is_restoring = declaration.is_some_and(|it| it.is_restoring);
        let found: String = home.change(queue, specs, is_restoring, call.run()).await?;
        if found == expected {
            return result;
        }
        expected = found;
    }
}

fn write(command: &mut Cmd, queue: &QueueName, stored: &Stored, before: Option<&QueueSpec>) {
    let (spec, unbound) = (&stored.spec, QueueSpec::default());
    let before = before.unwrap_or(&unbound);
    let gains_routes = !spec.bindings.is_subset(&before.bindings)
        || (spec.catch_unrouted() && !before.catch_unrouted());
    command
        .arg(queue.is_private() || spec.exclusive())
        .arg(!has_routes(spec))
        .arg(gains_routes)
        .arg(spec.needs().next().is_some())
        .arg(("capacity", spec.capacity()))
        .arg(("max_bytes", spec.max_bytes()))
        .arg(("dead_capacity", spec.dead_capacity(queue)))
        .arg(("overflow", stored.overflow()))
        .arg(("single_active", spec.single_active()));
    // What it had before is written too, to take it away.
    let needs = |capability| spec.needs().chain(before.needs()).any(|it| it == capability);
    if needs(Capability::Scheduling) {
        let ttl = spec.ttl.unwrap_or(Duration::ZERO).as_nanos().div_ceil(1_000);
        command.arg(("ttl", ttl)).arg(("on_expiry", json!(spec.on_expiry()).as_str()));
    }
    if let Some(rule) = spec.lanes() {
        let by = spec.partition_by().map(String::from).unwrap_or_default();
        command
            .arg(("lanes", rule.count()))
            .arg(("partitions", spec.partitions.unwrap_or(0)))
            .arg(("partition_by", by));
    }
    if needs(Capability::Lifecycle) {
        command
            .arg(("auto_delete", spec.auto_delete()))
            .arg(("dead_max_bytes", spec.dead_max_bytes.unwrap_or(0)))
            .arg(("delivery_limit", spec.delivery_limit.unwrap_or(0)));
    }
    if needs(Capability::FlowControl) {
        let interval =
            spec.rate.map_or(0.0, |rate| rate.period().as_micros() as f64 / rate.messages() as f64);
        command.arg(("paused", spec.paused())).arg(("interval", interval));
    }
}

/// What each of these queues is, if it exists.
pub(crate) async fn specs(
    connection: &Connection,
    queues: &[QueueName],
) -> Result<Vec<Option<QueueSpec>>> {
    let texts: Vec<String> = connection.call(&lua::SPECS).json(&queues).run().await?;
    queues.iter().zip(texts).map(|(queue, text)| read(queue, &text)).collect()
}
