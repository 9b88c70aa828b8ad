//! What in an exchange needs a person, and what that person can do.

use std::fmt;

use super::sentence::{Name, Sentences};
use crate::{QueueName, QueueStats, Topic};

/// What is wrong. Faults of the backend, from `StateLost` on, are listed first but sort last. The rest
/// sort by urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum TroubleKind {
    /// A topic was published that no binding matches, then or now.
    Unrouted,
    /// A named queue has no consumer.
    NoConsumer,
    /// A consumer has made no progress for 30 seconds.
    Stuck,
    /// A queue has dead letters.
    DeadLetters,
    /// A queue is at nine tenths of a bound, or more.
    Full,
    /// A named queue has no bindings.
    NoBindings,
    /// A queue has room now, but has dropped or refused messages.
    Overflowed,
    /// The backend lost state in the last hour.
    StateLost,
    /// The disk of the store is full, or nearly.
    DiskFull,
    /// A write to the store has failed since it was opened.
    WriteFailed,
    /// A shard cannot be reached.
    ShardDown,
}

impl TroubleKind {
    /// Its name in snake case, such as `no_consumer`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unrouted => "unrouted",
            Self::NoConsumer => "no_consumer",
            Self::Stuck => "stuck",
            Self::DeadLetters => "dead_letters",
            Self::Full => "full",
            Self::NoBindings => "no_bindings",
            Self::Overflowed => "overflowed",
            Self::StateLost => "state_lost",
            Self::DiskFull => "disk_full",
            Self::WriteFailed => "write_failed",
            Self::ShardDown => "shard_down",
        }
    }
}

/// One thing that needs a person. It displays as the problem, the remedy and the command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    kind: TroubleKind,
    pub(super) topic: Option<Topic>,
    queue: Option<QueueName>,
    pub(crate) problem: Sentences,
    pub(crate) remedy: Sentences,
    command: Option<String>,
    inspect: Option<String>,
}

impl Trouble {
    /// What is wrong.
    pub fn kind(&self) -> TroubleKind {
        self.kind
    }

    /// The topic, if it is about one.
    pub fn topic(&self) -> Option<&Topic> {
        self.topic.as_ref()
    }

    /// The queue, if it is about one.
    pub fn queue(&self) -> Option<&QueueName> {
        self.queue.as_ref()
    }

    /// What was found, in whole sentences.
    pub fn problem(&self) -> &str {
        self.problem.plain()
    }

    /// The way out, in whole sentences.
    pub fn remedy(&self) -> &str {
        self.remedy.plain()
    }

    /// The shell command that the remedy speaks of, which ends the trouble. It runs as it stands, on the
    /// exchange that the stats are of. There is none where that would take a guess.
    pub fn command(&self) -> Option<&str> {
        self.command.as_deref()
    }

    /// A shell command that shows more, and changes nothing.
    pub fn inspect(&self) -> Option<&str> {
        self.inspect.as_deref()
    }

    pub(super) fn new(kind: TroubleKind, problem: String, remedy: &str) -> Self {
        let (problem, remedy) = (Sentences::new(problem), Sentences::new(remedy));
        Self { kind, topic: None, queue: None, problem, remedy, command: None, inspect: None }
    }

    pub(super) fn with_command(self, command: Option<String>) -> Self {
        Self { command, ..self }
    }

    pub(super) fn with_inspect(self, inspect: Option<String>) -> Self {
        Self { inspect, ..self }
    }

    pub(super) fn about(mut self, queue: &QueueStats) -> Self {
        // A private queue's generated name cannot be found in the code, but its pattern can.
        if let Some(pattern) = queue.spec.bindings.first().filter(|_| queue.name.is_private()) {
            self.problem =
                self.problem.and(&format!("It is a private queue bound by {}.", Name(pattern)));
        }
        Self { queue: Some(queue.name.clone()), ..self }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.problem(), self.remedy())?;
        self.command.iter().chain(&self.inspect).try_for_each(|command| write!(f, " `{command}`"))
    }
}
