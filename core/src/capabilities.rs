//! What a backend can do beyond what every backend must.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result, error::Attachment};

/// Something that not every backend, or not every version of one, can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Capability {
    /// Several batches can be in flight. See [`Batch::follows`](crate::transport::Batch::follows).
    Pipelining,
    /// It helps to restore queues after lost state: [`Command::Restoring`](crate::transport::Command::Restoring),
    /// [`Query::Specs`](crate::transport::Query::Specs) and
    /// [`Transport::queues_changed`](crate::transport::Transport::queues_changed).
    Restoring,
    /// It takes [`Verdict::Abandon`](crate::transport::Verdict::Abandon).
    Abandoning,
    /// It keeps time: a publication's [`Timing`](crate::transport::Timing), a queue's
    /// [`ttl`](crate::QueueSpec::ttl), and the verdicts, queries and commands that say so.
    Scheduling,
    /// It keeps a message's [`key`](crate::Envelope::key) and [`priority`](crate::Envelope::priority), and
    /// has queues with [`partitions`](crate::QueueSpec::partitions) or
    /// [`priorities`](crate::QueueSpec::priorities). Its consumers have [`Terms`](crate::transport::Terms).
    Lanes,
    /// It follows a queue's [`rate`](crate::QueueSpec::rate), [`Command::Pause`](crate::transport::Command::Pause)
    /// and [`Command::Evict`](crate::transport::Command::Evict). Its consumers have [`Terms`](crate::transport::Terms).
    FlowControl,
    /// It follows [`ConsumerSpec::clears_suspects`](crate::transport::ConsumerSpec::clears_suspects).
    Clearing,
    /// It keeps a queue's [`labels`](crate::QueueSpec::labels), and follows its
    /// [`exclusive`](crate::QueueSpec::exclusive), [`auto_delete`](crate::QueueSpec::auto_delete) and
    /// [`delivery_limit`](crate::QueueSpec::delivery_limit), the bounds of its dead letters, a declaration's
    /// [`precondition`](crate::Declaration::precondition), and the queries and commands that say so.
    Lifecycle,
    /// It keeps [shared records](crate::Bus::record).
    Records,
}

impl Attachment for Capability {}

impl Capability {
    const ALL: [Self; 9] = [
        Self::Pipelining,
        Self::Restoring,
        Self::Abandoning,
        Self::Scheduling,
        Self::Lanes,
        Self::FlowControl,
        Self::Clearing,
        Self::Lifecycle,
        Self::Records,
    ];

    /// It, if it is `needed`.
    pub(crate) fn when(self, needed: bool) -> Option<Self> {
        needed.then_some(self)
    }

    fn bit(self) -> u32 {
        1 << self as u32
    }

    fn description(self) -> &'static str {
        match self {
            Self::Pipelining => "several batches in flight",
            Self::Restoring => "help with restoring queues",
            Self::Abandoning => "abandoning a delivery",
            Self::Scheduling => "delays, stored retries, expiry or deduplication",
            Self::Lanes => "keys, partitions or priorities",
            Self::FlowControl => "rates, pausing or evicting",
            Self::Clearing => "clearing suspects",
            Self::Lifecycle => {
                "labels, temporary queues, delivery limits, preconditions or the stats of one queue"
            }
            Self::Records => "shared records",
        }
    }
}

/// A set of [`Capability`]s. It is written as a list of names, and a reader skips those that it
/// does not know.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Capabilities(u32);

impl Capabilities {
    /// Whether `capability` is among them.
    pub fn contains(self, capability: Capability) -> bool {
        self.0 & capability.bit() != 0
    }

    /// All that this version knows, which only a backend of the same version can claim.
    #[doc(hidden)]
    pub fn all() -> Self {
        Capability::ALL.into_iter().collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0 == 0
    }

    pub(crate) fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Refuses what needs `capability`, if that is missing.
    pub(crate) fn require(self, capability: Capability) -> Result<()> {
        if self.contains(capability) {
            return Ok(());
        }
        let what = capability.description();
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("this connection does not support {what}; upgrade the backend and its clients"),
        )
        .attach(capability))
    }

    /// The same for what may need any number of them.
    pub(crate) fn allow(self, needed: impl IntoIterator<Item = Capability>) -> Result<()> {
        needed.into_iter().try_for_each(|capability| self.require(capability))
    }

    /// Those that this version knows, and that are not among them.
    pub(crate) fn lacking(self) -> Self {
        Self(Self::all().0 & !self.0)
    }

    fn iter(self) -> impl Iterator<Item = Capability> {
        Capability::ALL.into_iter().filter(move |&capability| self.contains(capability))
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        Self(capabilities.into_iter().fold(0, |bits, capability| bits | capability.bit()))
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

impl Serialize for Capabilities {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.iter().collect::<Vec<_>>().serialize(to)
    }
}

impl<'de> Deserialize<'de> for Capabilities {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        use serde::de::value::{Error, StrDeserializer};

        let known =
            |name: &String| Capability::deserialize(StrDeserializer::<Error>::new(name)).ok();
        Ok(Vec::<String>::deserialize(from)?.iter().filter_map(known).collect())
    }
}

#[test]
fn names_from_a_later_version_are_skipped() {
    let read: Capabilities = serde_json::from_str(r#"["telepathy", "pipelining"]"#).unwrap();
    assert_eq!(serde_json::to_string(&read).unwrap(), r#"["pipelining"]"#);
}
