//! `dotroute declare`

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use dotroute::{Bus, OnExpiry, Overflow, PartitionBy, Pattern, QueueName, QueueSpec, Rate};
use serde::{Deserialize, Deserializer};

use super::find_queue;
use crate::format::queue_json::QueueJson;
use crate::{
    format::{text::sources, timing},
    output::Output,
    terminal,
};

/// Create a named queue, or add bindings and set options. Queued messages stay
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dotroute declare payments 'order.*.eu.#' 'order.*.uk.#'
  dotroute declare payments 'order.created.#' --exact
  dotroute declare prices 'price.#' --capacity 1000 --overflow drop-oldest
  dotroute declare codes 'otp.send' --ttl 1m --on-expiry drop
  dotroute declare ledger 'account.#' --partitions 64 --partition-by header:account
  dotroute declare mail 'mail.#' --priorities 3 --rate 100/1s
  dotroute declare lost --unrouted

A switch is turned off again like --single-active=false.")]
pub(crate) struct Declare {
    /// The queue's name
    queue: QueueName,
    #[command(flatten)]
    options: QueueOptions,
    /// Remove the bindings that are not listed
    #[arg(long)]
    exact: bool,
}

/// A queue as flags describe it, and as the file of `hub --declare` does.
#[derive(clap::Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct QueueOptions {
    /// The word * matches one word, and # zero or more
    #[arg(value_name = "PATTERN")]
    #[serde(default)]
    bindings: Vec<Pattern>,
    /// The most messages that it holds [new queue: 1000000]
    #[arg(long, value_name = "N")]
    capacity: Option<NonZeroU64>,
    /// The most bytes that it holds [new queue: 256MiB]
    #[arg(long, value_name = "SIZE")]
    #[serde(alias = "max-bytes")]
    max_bytes: Option<ByteSize>,
    /// What happens when it is full [new queue: reject]
    #[arg(long)]
    overflow: Option<WhenFull>,
    /// Give all messages to one consumer at a time
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    #[serde(alias = "single-active")]
    single_active: Option<bool>,
    /// Also give it the messages that match no queue
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    #[serde(alias = "catch_unrouted")]
    unrouted: Option<bool>,
    /// Give it copies that do not count as routes, as for an audit
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    observer: Option<bool>,
    /// Have each message expire so long after it is due, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = timing::lifetime)]
    #[serde(default, deserialize_with = "timing::lifetime_in_file")]
    ttl: Option<Duration>,
    /// What becomes of a message that expires [new queue: dead-letter]
    #[arg(long)]
    #[serde(alias = "on-expiry")]
    on_expiry: Option<WhenExpired>,
    /// Keep each key in order across consumers, in up to 1024 partitions
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// What decides the partition: key, header:NAME, or word:N of the topic, from 1 [new queue: key]
    #[arg(long, value_name = "RULE", requires = "partitions")]
    #[serde(alias = "partition-by")]
    partition_by: Option<PartitionBy>,
    /// Give it up to 10 priorities, from 0 to N - 1
    #[arg(long, value_name = "N")]
    priorities: Option<u32>,
    /// The most that it hands out, such as 100/1s; or off
    #[arg(long, value_name = "N/DURATION", value_parser = rate)]
    #[serde(default, deserialize_with = "rate_in_file")]
    rate: Option<Rate>,
    /// Make a message a dead letter once it was delivered so often and never settled [new queue: 20]
    #[arg(long, value_name = "N")]
    #[serde(alias = "delivery-limit")]
    delivery_limit: Option<NonZeroU32>,
    /// Delete it, with its messages, when its last consumer goes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    #[serde(alias = "auto-delete")]
    auto_delete: Option<bool>,
    /// A note for people and programs, which changes nothing. May be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = label)]
    #[serde(default, deserialize_with = "labels_in_file")]
    labels: Vec<(String, String)>,
}

fn label(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write a label like team=payments")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn labels_in_file<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<(String, String)>, D::Error> {
    BTreeMap::deserialize(from).map(Vec::from_iter)
}

/// Reads `100/1s`, `100/s` or `off`.
fn rate(text: &str) -> Result<Rate> {
    const EXAMPLE: &str = "write a rate like 100/1s, or off";
    if text == "off" {
        return Ok(Rate::UNLIMITED);
    }
    let (messages, period) = text.split_once('/').context(EXAMPLE)?;
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    Ok(Rate::new(
        messages.trim().parse().ok().context(EXAMPLE)?,
        timing::lifetime(&format!("{one}{period}"))?,
    ))
}

fn rate_in_file<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Rate>, D::Error> {
    timing::in_file(from, rate)
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum WhenExpired {
    DeadLetter,
    Drop,
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum WhenFull {
    Reject,
    DropOldest,
    Wait,
}

impl QueueOptions {
    pub(super) fn into_spec(self) -> QueueSpec {
        self.bindings.iter().for_each(warn_of_false_wildcards);
        let mut spec = QueueSpec::default();
        spec.bindings.extend(self.bindings);
        spec.capacity = self.capacity.map(NonZeroU64::get);
        spec.max_bytes = self.max_bytes.map(|size| size.as_u64());
        spec.overflow = self.overflow.map(|policy| match policy {
            WhenFull::Reject => Overflow::Reject,
            WhenFull::DropOldest => Overflow::DropOldest,
            WhenFull::Wait => Overflow::Wait,
        });
        spec.single_active = self.single_active;
        spec.catch_unrouted = self.unrouted;
        spec.observer = self.observer;
        spec.ttl = self.ttl;
        spec.on_expiry = self.on_expiry.map(|policy| match policy {
            WhenExpired::DeadLetter => OnExpiry::DeadLetter,
            WhenExpired::Drop => OnExpiry::Drop,
        });
        (spec.partitions, spec.partition_by) = (self.partitions, self.partition_by);
        (spec.priorities, spec.rate) = (self.priorities, self.rate);
        spec.delivery_limit = self.delivery_limit.map(NonZeroU32::get);
        spec.auto_delete = self.auto_delete;
        spec.labels.extend(self.labels);
        spec
    }
}

/// `order*` and `order.>` are valid, but whoever types them means a wildcard.
pub(super) fn warn_of_false_wildcards(pattern: &Pattern) {
    let is_false = |word: &&str| *word == ">" || (word.len() > 1 && word.contains(['*', '#']));
    if let Some(word) = pattern.words().find(is_false) {
        terminal::warn(format_args!(
            "{word:?} in {pattern:?} is plain text; only the whole words * and # are wildcards"
        ));
    }
}

impl Declare {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let spec = self.options.into_spec();
        let mut queue = bus.queue(&self.queue);
        queue = spec.bindings.iter().fold(queue, |queue, pattern| queue.bind(pattern));
        queue = spec.capacity.into_iter().fold(queue, |queue, most| queue.capacity(most));
        queue = spec.max_bytes.into_iter().fold(queue, |queue, most| queue.max_bytes(most));
        queue = spec.overflow.into_iter().fold(queue, |queue, policy| queue.overflow(policy));
        queue = spec.single_active.into_iter().fold(queue, |queue, on| queue.single_active(on));
        queue = spec.catch_unrouted.into_iter().fold(queue, |queue, on| queue.catch_unrouted(on));
        queue = spec.observer.into_iter().fold(queue, |queue, on| queue.observer(on));
        queue = spec.ttl.into_iter().fold(queue, |queue, ttl| queue.ttl(ttl));
        queue = spec.on_expiry.into_iter().fold(queue, |queue, policy| queue.on_expiry(policy));
        queue = spec.priorities.into_iter().fold(queue, |queue, count| queue.priorities(count));
        queue =
            spec.rate.into_iter().fold(queue, |queue, it| queue.rate(it.messages(), it.period()));
        queue =
            spec.delivery_limit.into_iter().fold(queue, |queue, most| queue.delivery_limit(most));
        queue = spec.auto_delete.into_iter().fold(queue, |queue, on| queue.auto_delete(on));
        queue = spec.labels.iter().fold(queue, |queue, (name, value)| queue.label(name, value));
        if let Some(count) = spec.partitions {
            // A rule that is not stated stays, like any other option.
            let current =
                bus.stats().await?.queue(&self.queue).and_then(|it| it.spec.partition_by());
            queue = queue.partitions(count, spec.partition_by.or(current).unwrap_or_default());
        }
        if self.exact {
            queue = queue.exact();
        }
        queue.declare().await?;

        let declared = find_queue(bus, &self.queue).await?;
        let sources = sources(&declared.spec);
        out.answer(format_args!("{} receives {sources}", self.queue), &QueueJson::new(&declared))
    }
}
