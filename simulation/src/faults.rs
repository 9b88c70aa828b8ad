//! Which fault comes next, and how long it lasts.

use dotroute_chaos::{
    history::Time,
    schedule::{
        ClientFault::{
            FreezeConsumer, FreezePublisher, KillConsumer, KillPublisher, ReplaceConsumer,
        },
        Fault,
        NetworkFault::{Cut, LoseReplies, Refuse, Silence, Strand},
        ServerFault::{FillMemory, Freeze, Restart, Wipe},
    },
};

use crate::{
    plan::{LIVENESS, MILLISECOND},
    world::World,
};

/// Each fault, and how often it comes. The long ones are rare, or little would get done between them.
const WEIGHTS: [(Fault, u64); 14] = [
    (Fault::Network(Cut), 400),
    (Fault::Network(Refuse), 100),
    (Fault::Network(Silence), 200),
    (Fault::Network(LoseReplies), 30),
    (Fault::Network(Strand), 15),
    (Fault::Client(KillPublisher), 10),
    (Fault::Client(KillConsumer), 10),
    (Fault::Client(FreezePublisher), 20),
    (Fault::Client(FreezeConsumer), 20),
    (Fault::Client(ReplaceConsumer), 10),
    (Fault::Server(Wipe), 2),
    (Fault::Server(Restart), 15),
    (Fault::Server(Freeze), 5),
    (Fault::Server(FillMemory), 5),
];

pub(crate) fn choose(world: &mut World) -> (Fault, Time) {
    let mut left = world.rng.u64(..WEIGHTS.iter().map(|(_, weight)| weight).sum::<u64>());
    let is_drawn =
        |(_, weight): &&(Fault, u64)| left.checked_sub(*weight).inspect(|&it| left = it).is_none();
    let fault = WEIGHTS.iter().find(is_drawn).map_or(Fault::Network(Cut), |(fault, _)| *fault);
    let longest = match fault {
        Fault::Network(Cut | Strand) | Fault::Client(KillPublisher | KillConsumer) => 0,
        Fault::Client(ReplaceConsumer) => 3 * LIVENESS,
        _ if world.one_in(12) => 3 * LIVENESS,
        _ => 100 * MILLISECOND,
    };
    (fault, world.rng.u64(..=longest))
}
