//! Exchanges, which are shared records, so that all gateways have the same.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use amq_protocol::protocol::exchange::{Declare, Delete};
use dotroute_core::{Bus, Pattern, QueueName, Stats, limits::NAME_BYTES};
use parking_lot::Mutex;

use crate::{
    exception::{Code, Exception, Result, if_found},
    mapping::{
        arguments::Arguments,
        exchange::{DEFAULT, Exchange, is_binding_of},
    },
};

const KEY_PREFIX: &str = "amqp.exchange.";
/// How long a publish can miss what was done through another gateway.
const CACHED_FOR: Duration = Duration::from_secs(1);

pub(super) struct Exchanges {
    bus: Bus,
    /// Only of those that exist, which the backend limits.
    cache: Mutex<HashMap<String, (Exchange, Instant)>>,
}

/// An exchange, with the text that a change of it has to expect.
struct Record {
    exchange: Exchange,
    text: String,
}

impl Record {
    fn read(name: &str, text: String) -> Result<Self> {
        let exchange = serde_json::from_str(&text).map_err(|cause| {
            Code::InternalError
                .because(format!("the record of exchange '{name}' is unreadable: {cause}"))
        })?;
        Ok(Self { exchange, text })
    }
}

pub(super) fn no_exchange(name: &str) -> Exception {
    Code::NotFound.because(format!("no exchange '{name}'; declare it first"))
}

pub(super) fn refuse_default(name: &str) -> Result<()> {
    Code::AccessRefused
        .unless(name != DEFAULT, || "operation not permitted on the default exchange")
}

fn refuse_reserved(name: &str) -> Result<()> {
    Code::AccessRefused.unless(!name.starts_with("amq."), || {
        format!("exchange name '{name}' contains reserved prefix 'amq.*'")
    })
}

/// A native queue's patterns are its program's own, whatever they begin with.
fn bindings<'a>(stats: &'a Stats, name: &str) -> Vec<(&'a QueueName, &'a Pattern)> {
    let is_binding = is_binding_of(name);
    let of_queue = |queue: &'a dotroute_core::QueueStats| {
        let patterns = queue.spec.bindings.iter().filter(|pattern| is_binding(pattern));
        patterns
            .filter(|_| Arguments::of(&queue.spec).is_some())
            .map(|pattern| (&queue.name, pattern))
    };
    stats.queues.iter().flat_map(of_queue).collect()
}

impl Exchanges {
    pub(super) fn new(bus: Bus) -> Self {
        Self { bus, cache: Mutex::default() }
    }

    pub(super) fn forget_all(&self) {
        self.cache.lock().clear();
    }

    pub(super) fn forget_stale(&self) {
        self.cache.lock().retain(|_, (_, read)| read.elapsed() < CACHED_FOR);
    }

    async fn read(&self, name: &str) -> Result<Option<Record>> {
        if KEY_PREFIX.len() + name.len() > NAME_BYTES {
            return Ok(None);
        }
        let text = self.bus.record(&format!("{KEY_PREFIX}{name}")).await?;
        text.map(|text| Record::read(name, text)).transpose()
    }

    async fn swap(
        &self,
        name: &str,
        expected: Option<&Record>,
        next: Option<Exchange>,
    ) -> Result<bool> {
        let unwritable = |cause: serde_json::Error| Code::InternalError.because(cause.to_string());
        let next = next.as_ref().map(serde_json::to_string).transpose().map_err(unwritable)?;
        let (key, expected) = (format!("{KEY_PREFIX}{name}"), expected.map(|it| it.text.as_str()));
        let is_swapped = self.bus.swap_record(&key, expected, next.as_deref()).await;
        self.cache.lock().remove(name);
        Ok(is_swapped?)
    }

    pub(super) async fn find(&self, name: &str) -> Result<Option<Exchange>> {
        match Exchange::built_in(name)? {
            None => Ok(self.read(name).await?.map(|record| record.exchange)),
            built_in => Ok(built_in),
        }
    }

    /// The same for a publish, which cannot afford a round trip.
    pub(super) async fn find_cached(&self, name: &str) -> Result<Option<Exchange>> {
        let cached = self.cache.lock().get(name).copied();
        if let Some((exchange, _)) = cached.filter(|(_, read)| read.elapsed() < CACHED_FOR) {
            return Ok(Some(exchange));
        }
        let (read, found) = (Instant::now(), self.find(name).await?);
        self.cache.lock().extend(found.map(|exchange| (name.to_owned(), (exchange, read))));
        Ok(found)
    }

    pub(super) async fn declare(&self, declare: &Declare) -> Result<()> {
        let name = declare.exchange.as_str();
        if declare.passive {
            refuse_default(name)?;
            self.delete_if_abandoned(name).await?;
            return self.find(name).await?.map(drop).ok_or_else(|| no_exchange(name));
        }
        let stated = Exchange::declared(declare)?;
        refuse_default(name)?;
        self.delete_if_abandoned(name).await?;
        loop {
            if let Some(current) = self.find(name).await? {
                return current.check_equivalent(name, &stated);
            }
            refuse_reserved(name)?;
            if self.swap(name, None, Some(stated)).await? {
                return Ok(());
            }
        }
    }

    pub(super) async fn delete(&self, delete: &Delete) -> Result<()> {
        let name = delete.exchange.as_str();
        refuse_default(name).and(refuse_reserved(name))?;
        while let Some(record) = self.read(name).await? {
            let stats = self.bus.stats().await?.complete()?;
            let bindings = bindings(&stats, name);
            Code::PreconditionFailed.unless(!delete.if_unused || bindings.is_empty(), || {
                format!("exchange '{name}' in use")
            })?;
            for (queue, pattern) in bindings {
                if_found(self.bus.unbind(queue, pattern).await)?;
            }
            if self.swap(name, Some(&record), None).await? {
                break;
            }
        }
        Ok(())
    }

    /// Comes after the binding. The change of the record stops anyone who has not seen that from deleting
    /// the exchange, or else undoes the deletion.
    pub(super) async fn note_bound(&self, name: &str, exchange: Exchange) -> Result<()> {
        if !exchange.auto_delete {
            return Ok(());
        }
        loop {
            let record = self.read(name).await?;
            let current = record.as_ref().map_or(exchange, |record| record.exchange);
            let next = Exchange { binds: current.binds.saturating_add(1), ..current };
            if self.swap(name, record.as_ref(), Some(next)).await? {
                return Ok(());
            }
        }
    }

    /// Deletes an auto-delete exchange that has lost its last binding.
    pub(super) async fn delete_if_abandoned(&self, name: &str) -> Result<()> {
        let record = self.read(name).await?.map(|record| (name.to_owned(), record));
        self.delete_abandoned_among(record.into_iter().collect()).await
    }

    pub(super) async fn delete_all_abandoned(&self) -> Result<()> {
        let read = |(key, text): (String, String)| {
            let name = key.strip_prefix(KEY_PREFIX)?.to_owned();
            Some(Record::read(&name, text).map(|record| (name, record)))
        };
        let records = self.bus.records().await?.into_iter().filter_map(read);
        self.delete_abandoned_among(records.collect::<Result<_>>()?).await
    }

    async fn delete_abandoned_among(&self, mut records: Vec<(String, Record)>) -> Result<()> {
        records.retain(|(_, Record { exchange, .. })| exchange.auto_delete && exchange.binds > 0);
        if records.is_empty() {
            return Ok(());
        }
        let stats = self.bus.stats().await?.complete()?;
        for (name, record) in records.iter().filter(|(name, _)| bindings(&stats, name).is_empty()) {
            self.swap(name, Some(record), None).await?;
        }
        Ok(())
    }
}
