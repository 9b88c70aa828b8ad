//! The publishes that wait for room in full queues.

use std::collections::{BTreeMap, VecDeque};

use super::ticket::Ticket;
use crate::QueueName;

#[derive(Default)]
pub(super) struct Waiting {
    /// By number of arrival, and so by deadline.
    tickets: BTreeMap<u64, Ticket>,
    arrivals: u64,
    /// For each queue, the numbers of the tickets that wait for it. Some may have left.
    lines: BTreeMap<QueueName, VecDeque<u64>>,
    /// The number of arrivals at which to look again for tickets that nobody awaits.
    next_sweep: u64,
}

impl Waiting {
    pub(super) fn push(&mut self, ticket: Ticket) {
        self.arrivals += 1;
        for queue in ticket.awaited_queues() {
            self.lines.entry(queue.clone()).or_default().push_back(self.arrivals);
        }
        self.tickets.insert(self.arrivals, ticket);
    }

    /// Forgets the tickets that are answered or abandoned, and returns the queues still waited for.
    pub(super) fn tidy(&mut self) -> Vec<QueueName> {
        // Looking at all of them only now and then keeps a long line cheap.
        if self.arrivals > self.next_sweep {
            self.tickets.retain(|_, ticket| !ticket.give_up_if_abandoned());
            for line in self.lines.values_mut() {
                line.retain(|number| self.tickets.contains_key(number));
            }
            self.next_sweep = self.arrivals + self.tickets.len() as u64;
        }
        self.lines.retain(|_, line| {
            while let Some(first) = line.front()
                && self.tickets.get_mut(first).is_none_or(Ticket::give_up_if_abandoned)
            {
                self.tickets.remove(first);
                line.pop_front();
            }
            !line.is_empty()
        });
        self.lines.keys().cloned().collect()
    }

    /// The unanswered tickets that wait for `queue`, oldest first, with their numbers.
    pub(super) fn line(&self, queue: &QueueName) -> impl Iterator<Item = (u64, &Ticket)> {
        let numbers = self.lines.get(queue).into_iter().flatten();
        let tickets = numbers.filter_map(|number| Some((*number, self.tickets.get(number)?)));
        tickets.filter(|(_, ticket)| ticket.is_open())
    }

    pub(super) fn get(&self, number: u64) -> Option<&Ticket> {
        self.tickets.get(&number)
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut Ticket> {
        self.tickets.get_mut(&number)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Ticket> {
        self.tickets.values_mut()
    }

    /// Notes that a ticket waits for `queue` no longer, and answers it if that was the last.
    pub(super) fn leave_line(&mut self, queue: &QueueName, number: u64) {
        if let Some(line) = self.lines.get_mut(queue)
            && let Some(place) = line.iter().position(|&other| other == number)
        {
            line.remove(place);
        }
        if let Some(ticket) = self.tickets.remove(&number).and_then(Ticket::conclude_waiting) {
            self.tickets.insert(number, ticket);
        }
    }
}
