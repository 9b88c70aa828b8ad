//! Which faults happen when. It follows from the plan alone, so a seed repeats it.

use std::{fmt, time::Duration};

use clap::ValueEnum;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

pub(crate) const LIVENESS: Duration = Duration::from_secs(2);
pub(crate) const TIMEOUT: Duration = Duration::from_secs(4);
/// The most that a server's clock jumps by, in either direction.
pub(crate) const LONGEST_JUMP: Duration = Duration::from_secs(8);

/// The servers that a run uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setup {
    /// One Redis with an append-only file.
    Redis,
    /// The same over TLS.
    Tls,
    /// A master, two replicas and three sentinels.
    Sentinel,
    /// Three masters with a replica each.
    Cluster,
    /// The same, with six shards.
    Shards,
    /// The ZeroMQ hub.
    Hub,
    /// The hub with a store on disk.
    DurableHub,
}

impl Setup {
    /// How many shards its exchange has.
    pub fn shards(self) -> usize {
        if self == Self::Shards { 6 } else { 1 }
    }

    /// Whether its server is a hub.
    pub fn is_hub(self) -> bool {
        matches!(self, Self::Hub | Self::DurableHub)
    }
}

/// A run's settings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The servers.
    pub setup: Setup,
    /// Decides the faults, their order and their lengths.
    pub seed: u64,
    /// How long faults go on.
    pub length: Duration,
    /// Whether publishers also send as much as they can.
    #[serde(default)]
    pub full_speed: bool,
}

/// A fault, by its family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// Of a publisher or a consumer.
    Client(ClientFault),
    /// Of the connections between clients and servers.
    Network(NetworkFault),
    /// Of a server.
    Server(ServerFault),
}

/// What can happen to a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientFault {
    /// SIGKILL, and a replacement.
    KillPublisher,
    /// SIGKILL, and a replacement.
    KillConsumer,
    /// SIGSTOP past the liveness limit.
    FreezePublisher,
    /// SIGSTOP past the liveness limit.
    FreezeConsumer,
    /// An orderly shutdown, as in a deployment.
    ReplaceConsumer,
    /// A handler blocks the consumer's only thread.
    BlockHandler,
}

/// What can happen to connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NetworkFault {
    /// They are closed, and new ones work.
    Cut,
    /// They are closed, and so are new ones.
    Refuse,
    /// Nothing passes in either direction.
    Silence,
    /// They go silent, and new ones work.
    Strand,
    /// Requests arrive, and replies do not.
    LoseReplies,
    /// They have a long round trip, and little bandwidth.
    Slow,
}

/// What can happen to a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerFault {
    /// SIGKILL, and a start with its data. If that takes long, a replica takes over.
    Restart,
    /// SIGKILL, and a start with nothing.
    Wipe,
    /// SIGSTOP.
    Freeze,
    /// It has no memory for more messages.
    FillMemory,
    /// Named queues are declared, unbound and deleted. Private ones come and go all the time.
    ChurnBindings,
    /// On demand, while the master runs.
    FailOver,
    /// SIGKILL for a server other than the master.
    #[serde(rename = "kill_bystander")]
    KillOtherNode,
    /// The exchange's slot moves to another master of the cluster.
    MoveSlot,
    /// The master is cut off from the other servers, with some of the clients.
    Partition,
    /// Its clock jumps, and at the end jumps back.
    JumpClock,
}

/// Faults that overlap, after a pause.
#[derive(Debug, PartialEq)]
pub(crate) struct Round {
    pub(crate) pause: Duration,
    pub(crate) injections: Vec<Injection>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Injection {
    pub(crate) fault: Fault,
    /// From the end of the pause.
    pub(crate) begins: Duration,
    pub(crate) ends: Duration,
    /// Decides which process or proxy is affected.
    pub(crate) victim_seed: usize,
}

/// Picks faults of one family in shuffled passes, so that even a short run has many kinds.
struct ShuffledFaults {
    all: Vec<Fault>,
    left: Vec<Fault>,
}

impl ShuffledFaults {
    fn new(all: impl IntoIterator<Item = Fault>) -> Self {
        Self { all: all.into_iter().collect(), left: Vec::new() }
    }

    fn pick(&mut self, rng: &mut Rng) -> Option<Fault> {
        if self.left.is_empty() {
            self.left.clone_from(&self.all);
            rng.shuffle(&mut self.left);
        }
        self.left.pop()
    }
}

impl Plan {
    /// They never end. A round has at most one fault of each family.
    pub(crate) fn rounds(self) -> impl Iterator<Item = Round> {
        use {ClientFault::*, NetworkFault::*, ServerFault::*};
        let clients = [
            KillPublisher,
            KillConsumer,
            FreezePublisher,
            FreezeConsumer,
            ReplaceConsumer,
            BlockHandler,
        ];
        let particular: &[_] = match self.setup {
            Setup::Redis | Setup::Tls => &[Restart, Wipe],
            Setup::Sentinel => &[Restart, FailOver, KillOtherNode, Partition],
            Setup::Cluster | Setup::Shards => {
                &[Restart, FailOver, KillOtherNode, Partition, MoveSlot]
            }
            Setup::Hub => &[Wipe],
            Setup::DurableHub => &[Restart],
        };
        let servers = [&[Freeze, FillMemory, ChurnBindings, JumpClock], particular].concat();
        let mut families = [
            ShuffledFaults::new(clients.map(Fault::Client)),
            ShuffledFaults::new(
                [Cut, Refuse, Silence, Strand, LoseReplies, Slow].map(Fault::Network),
            ),
            ShuffledFaults::new(servers.into_iter().map(Fault::Server)),
        ];
        let mut rng = Rng::with_seed(self.seed);
        let mut elapsed = Duration::ZERO;
        std::iter::repeat_with(move || {
            let pause = Duration::from_millis(rng.u64(300..2_000));
            let mut injections = Vec::new();
            for family in &mut families {
                let fault = if rng.u8(..3) > 0 { family.pick(&mut rng) } else { None };
                // The second half has one life of the server, for its counters and leaks to tell.
                let is_allowed =
                    |it: &Fault| *it != Fault::Server(Wipe) || elapsed < self.length / 2;
                injections.extend(fault.filter(is_allowed).map(|fault| inject(fault, &mut rng)));
            }
            elapsed +=
                pause + injections.iter().map(|inject| inject.ends).max().unwrap_or_default();
            Round { pause, injections }
        })
    }
}

fn inject(fault: Fault, rng: &mut Rng) -> Injection {
    use ClientFault::{BlockHandler, FreezeConsumer, FreezePublisher};
    let (liveness, timeout) = (LIVENESS.as_millis() as u64, TIMEOUT.as_millis() as u64);
    let is_long = matches!(
        fault,
        Fault::Client(FreezeConsumer | FreezePublisher | BlockHandler)
            | Fault::Server(ServerFault::Partition)
    ) || rng.bool();
    let length = if is_long { liveness + 200..timeout + 1_000 } else { 20..liveness / 2 };
    let begins = Duration::from_millis(rng.u64(..1_000));
    let ends = begins + Duration::from_millis(rng.u64(length));
    Injection { fault, begins, ends, victim_seed: rng.u16(..).into() }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let setup = self.setup.to_possible_value().unwrap_or_default();
        let setup = setup.get_name();
        let speed = if self.full_speed { " --full-speed" } else { "" };
        let minutes = self.length.as_secs_f64() / 60.0;
        write!(f, "--setup {setup} --seed {} --minutes {minutes}{speed}", self.seed)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Client(ClientFault::KillPublisher) => "publisher killed",
            Self::Client(ClientFault::KillConsumer) => "consumer killed",
            Self::Client(ClientFault::FreezePublisher) => "publisher frozen",
            Self::Client(ClientFault::FreezeConsumer) => "consumer frozen",
            Self::Client(ClientFault::ReplaceConsumer) => "consumer shut down",
            Self::Client(ClientFault::BlockHandler) => "handler blocked",
            Self::Network(NetworkFault::Slow) => "slowed",
            Self::Server(ServerFault::Partition) => "cut off",
            Self::Server(ServerFault::JumpClock) => "clock jumped",
            Self::Network(NetworkFault::Cut) => "cut",
            Self::Network(NetworkFault::Refuse) => "refused",
            Self::Network(NetworkFault::Silence) => "silenced",
            Self::Network(NetworkFault::Strand) => "stranded",
            Self::Network(NetworkFault::LoseReplies) => "replies lost",
            Self::Server(ServerFault::Restart) => "killed",
            Self::Server(ServerFault::Wipe) => "wiped",
            Self::Server(ServerFault::Freeze) => "frozen",
            Self::Server(ServerFault::FillMemory) => "memory full",
            Self::Server(ServerFault::ChurnBindings) => "bindings churned",
            Self::Server(ServerFault::FailOver) => "failed over",
            Self::Server(ServerFault::KillOtherNode) => "bystander killed",
            Self::Server(ServerFault::MoveSlot) => "slot moved",
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn rounds(setup: Setup, seed: u64) -> Vec<Round> {
        Plan { setup, seed, length: Duration::from_secs(600), full_speed: false }
            .rounds()
            .take(40)
            .collect()
    }

    #[test]
    fn a_seed_decides_the_schedule() {
        assert_eq!(rounds(Setup::Cluster, 1), rounds(Setup::Cluster, 1));
        assert_ne!(rounds(Setup::Cluster, 1), rounds(Setup::Cluster, 2));
    }

    #[test]
    fn a_few_minutes_have_every_fault_of_the_setup() {
        let kinds = [
            (Setup::Redis, 18),
            (Setup::Tls, 18),
            (Setup::Sentinel, 20),
            (Setup::Cluster, 21),
            (Setup::Shards, 21),
            (Setup::Hub, 17),
            (Setup::DurableHub, 17),
        ];
        for (setup, count) in kinds {
            let injections = rounds(setup, 1).into_iter().flat_map(|round| round.injections);
            assert_eq!(
                injections.map(|it| it.fault).collect::<BTreeSet<_>>().len(),
                count,
                "{setup:?}"
            );
        }
    }
}
