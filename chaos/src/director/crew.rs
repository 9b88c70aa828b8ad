//! The publishers and consumers, and what is done to them.

use anyhow::Result;

use super::{
    child::{Child, Nursery},
    servers::Servers,
};
use crate::{roles::Role, schedule::ClientFault};

/// Consumers come first, so that they measure themselves before any message arrives. The first of
/// each role is never killed, so that its leaks add up for the whole run.
const SEATS: [Role; 5] =
    [Role::Consumer, Role::Consumer, Role::Consumer, Role::Publisher, Role::Publisher];
/// The publisher that waits for replicas, where there are any.
const CAREFUL_SEAT: usize = 4;

struct Seat {
    role: Role,
    url: String,
    child: Child,
    is_ready: bool,
}

pub(super) struct Crew {
    nursery: Nursery,
    seats: Vec<Seat>,
}

impl Crew {
    pub(super) fn start(nursery: Nursery, servers: &mut Servers) -> Result<Self> {
        let mut crew = Self { nursery, seats: Vec::new() };
        for (place, role) in SEATS.into_iter().enumerate() {
            let url = servers.client_url(place == CAREFUL_SEAT)?;
            let child = crew.nursery.start(role, &url)?;
            crew.seats.push(Seat { role, url, child, is_ready: false });
            crew.await_recruits()?;
        }
        Ok(crew)
    }

    pub(super) fn strike(&mut self, fault: ClientFault, lot: usize) -> Result<()> {
        let child = &mut self.seats[victim(fault, lot)].child;
        match fault {
            ClientFault::KillPublisher | ClientFault::KillConsumer => child.kill()?,
            ClientFault::FreezePublisher | ClientFault::FreezeConsumer => child.process.freeze()?,
            ClientFault::ReplaceConsumer => child.tell_to_leave(),
        }
        Ok(())
    }

    pub(super) fn mend(&mut self, fault: ClientFault, lot: usize) -> Result<()> {
        let seat = &mut self.seats[victim(fault, lot)];
        match fault {
            ClientFault::FreezePublisher | ClientFault::FreezeConsumer => {
                return Ok(seat.child.process.thaw()?);
            }
            ClientFault::ReplaceConsumer => seat.child.await_exit()?,
            ClientFault::KillPublisher | ClientFault::KillConsumer => {}
        }
        (seat.child, seat.is_ready) = (self.nursery.start(seat.role, &seat.url)?, false);
        Ok(())
    }

    pub(super) fn await_recruits(&mut self) -> Result<()> {
        for seat in self.seats.iter_mut().filter(|seat| !seat.is_ready) {
            seat.child.report()?;
            seat.is_ready = true;
        }
        Ok(())
    }

    /// Returns once every publish has its answer.
    pub(super) fn rest(&mut self) -> Result<()> {
        self.seats.iter_mut().try_for_each(|seat| seat.child.give_next_order())?;
        self.seats.iter().try_for_each(|seat| seat.child.report().map(drop))
    }

    pub(super) fn dismiss(&mut self) -> Result<()> {
        self.seats.iter_mut().try_for_each(|seat| seat.child.give_next_order())?;
        self.seats.iter_mut().try_for_each(|seat| seat.child.await_exit())
    }
}

fn victim(fault: ClientFault, lot: usize) -> usize {
    let (role, spared) = match fault {
        ClientFault::KillPublisher => (Role::Publisher, 1),
        ClientFault::KillConsumer | ClientFault::ReplaceConsumer => (Role::Consumer, 1),
        ClientFault::FreezePublisher => (Role::Publisher, 0),
        ClientFault::FreezeConsumer => (Role::Consumer, 0),
    };
    let places: Vec<_> = (0..SEATS.len()).filter(|&it| SEATS[it] == role).skip(spared).collect();
    places[lot % places.len()]
}
