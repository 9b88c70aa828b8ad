//! Which faults happen when. It follows from the plan alone, so a seed repeats it.

use std::{fmt, time::Duration};

use clap::ValueEnum;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

pub(crate) const LIVENESS: Duration = Duration::from_secs(2);
pub(crate) const TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Setup {
    /// One Redis with an append-only file.
    Redis,
    /// A master, two replicas and three sentinels.
    Sentinel,
    /// Three masters with a replica each.
    Cluster,
    /// The ZeroMQ hub.
    Hub,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) setup: Setup,
    pub(crate) seed: u64,
    pub(crate) length: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fault {
    Client(ClientFault),
    Network(NetworkFault),
    Server(ServerFault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClientFault {
    KillPublisher,
    KillConsumer,
    FreezePublisher,
    FreezeConsumer,
    /// An orderly shutdown, as in a deployment.
    ReplaceConsumer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NetworkFault {
    Cut,
    Refuse,
    Silence,
    Strand,
    LoseReplies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ServerFault {
    /// SIGKILL, and a start with its data. If that takes long, a replica takes over.
    Restart,
    /// SIGKILL, and a start with nothing.
    Wipe,
    Freeze,
    FillMemory,
    /// Named queues are declared, unbound and deleted. Private ones come and go all the time.
    ChurnBindings,
    /// On demand, while the master runs.
    FailOver,
    /// SIGKILL for a server other than the master.
    KillBystander,
    MoveSlot,
}

/// Faults that overlap, after a calm.
#[derive(Debug, PartialEq)]
pub(crate) struct Round {
    pub(crate) calm: Duration,
    pub(crate) strikes: Vec<Strike>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Strike {
    pub(crate) fault: Fault,
    /// From the end of the calm.
    pub(crate) begins: Duration,
    pub(crate) ends: Duration,
    /// Picks the victim.
    pub(crate) lot: usize,
}

/// Deals faults of one family in shuffled passes, so that even a short run has many kinds.
struct Deck {
    all: Vec<Fault>,
    left: Vec<Fault>,
}

impl Deck {
    fn new(all: impl IntoIterator<Item = Fault>) -> Self {
        Self { all: all.into_iter().collect(), left: Vec::new() }
    }

    fn deal(&mut self, rng: &mut Rng) -> Option<Fault> {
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
        let clients =
            [KillPublisher, KillConsumer, FreezePublisher, FreezeConsumer, ReplaceConsumer];
        let particular: &[_] = match self.setup {
            Setup::Redis => &[Restart, Wipe],
            Setup::Sentinel => &[Restart, FailOver, KillBystander],
            Setup::Cluster => &[Restart, FailOver, KillBystander, MoveSlot],
            Setup::Hub => &[Wipe],
        };
        let servers = [&[Freeze, FillMemory, ChurnBindings], particular].concat();
        let mut decks = [
            Deck::new(clients.map(Fault::Client)),
            Deck::new([Cut, Refuse, Silence, Strand, LoseReplies].map(Fault::Network)),
            Deck::new(servers.into_iter().map(Fault::Server)),
        ];
        let mut rng = Rng::with_seed(self.seed);
        let mut elapsed = Duration::ZERO;
        std::iter::repeat_with(move || {
            let calm = Duration::from_millis(rng.u64(300..2_000));
            let mut strikes = Vec::new();
            for deck in &mut decks {
                let fault = if rng.u8(..3) > 0 { deck.deal(&mut rng) } else { None };
                // The second half has one life of the server, for its counters and leaks to tell.
                let is_allowed =
                    |it: &Fault| *it != Fault::Server(Wipe) || elapsed < self.length / 2;
                strikes.extend(fault.filter(is_allowed).map(|fault| strike(fault, &mut rng)));
            }
            elapsed += calm + strikes.iter().map(|strike| strike.ends).max().unwrap_or_default();
            Round { calm, strikes }
        })
    }
}

fn strike(fault: Fault, rng: &mut Rng) -> Strike {
    use ClientFault::{FreezeConsumer, FreezePublisher};
    let (liveness, timeout) = (LIVENESS.as_millis() as u64, TIMEOUT.as_millis() as u64);
    let is_long = matches!(fault, Fault::Client(FreezeConsumer | FreezePublisher)) || rng.bool();
    let length = if is_long { liveness + 200..timeout + 1_000 } else { 20..liveness / 2 };
    let begins = Duration::from_millis(rng.u64(..1_000));
    let ends = begins + Duration::from_millis(rng.u64(length));
    Strike { fault, begins, ends, lot: rng.u16(..).into() }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let setup = format!("{:?}", self.setup).to_lowercase();
        let minutes = self.length.as_secs_f64() / 60.0;
        write!(f, "--setup {setup} --seed {} --minutes {minutes}", self.seed)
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
            Self::Server(ServerFault::KillBystander) => "bystander killed",
            Self::Server(ServerFault::MoveSlot) => "slot moved",
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn rounds(setup: Setup, seed: u64) -> Vec<Round> {
        Plan { setup, seed, length: Duration::from_secs(600) }.rounds().take(40).collect()
    }

    #[test]
    fn a_seed_decides_the_schedule() {
        assert_eq!(rounds(Setup::Cluster, 1), rounds(Setup::Cluster, 1));
        assert_ne!(rounds(Setup::Cluster, 1), rounds(Setup::Cluster, 2));
    }

    #[test]
    fn a_few_minutes_have_every_fault_of_the_setup() {
        let kinds =
            [(Setup::Redis, 15), (Setup::Sentinel, 16), (Setup::Cluster, 17), (Setup::Hub, 14)];
        for (setup, count) in kinds {
            let strikes = rounds(setup, 1).into_iter().flat_map(|round| round.strikes);
            assert_eq!(
                strikes.map(|it| it.fault).collect::<BTreeSet<_>>().len(),
                count,
                "{setup:?}"
            );
        }
    }
}
