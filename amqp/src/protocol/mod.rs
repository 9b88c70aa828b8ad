//! One client's connection as a state machine: bytes and answers in, bytes and calls out.
//!
//! Publishes and acknowledgements stream. Any other method waits for the publishes before it, and all that
//! follows waits for its call. So a client sees the effects of its methods in the order that it sent them.

mod answering;
pub(crate) mod calls;
mod channel;
mod closing;
mod consuming;
mod handshake;
mod liveness;
pub(crate) mod methods;
mod output;
mod publishing;
mod receiving;
#[cfg(test)]
mod tests;
mod topology;
mod users;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use amq_protocol::frame::AMQPFrame;
use answering::Caller;
use calls::{Call, Settlement};
use channel::Channel;
use handshake::Client;
use liveness::{Liveness, Timer};
use output::Output;
use publishing::Publishes;
pub(crate) use users::Users;

use crate::{exception::Exception, limits};

/// What it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    ProtocolHeader,
    StartOk,
    TuneOk,
    Open,
    Methods,
    /// It has sent a close.
    CloseOk,
    /// The same, but cannot tell where a frame begins. Hanging up on unread bytes could cost the client
    /// the close, and so its cause.
    Hangup,
    Nothing,
}

pub(crate) struct Connection<D> {
    /// Random. It is part of the names that the connection makes up.
    id: String,
    names_made: u64,
    users: Arc<Users>,
    phase: Phase,
    client: Client,
    channels: BTreeMap<u16, Channel<D>>,
    /// Those with deliveries that their prefetch holds back.
    held_back: BTreeSet<u16>,
    publishes: Publishes,
    calls: VecDeque<(Call<D>, Caller)>,
    /// Who waits for the call that is under way.
    caller: Option<Caller>,
    settlements: Vec<(D, Settlement)>,
    output: Output,
    liveness: Liveness,
    /// Why it ended, unless the client closed it.
    failure: Option<String>,
}

impl<D> Connection<D> {
    /// `accepted` is when the time for the handshake began.
    pub(crate) fn new(accepted: Instant, id: String, users: Arc<Users>) -> Self {
        Self {
            id,
            names_made: 0,
            users,
            phase: Phase::ProtocolHeader,
            client: Client::default(),
            channels: BTreeMap::new(),
            held_back: BTreeSet::new(),
            publishes: Publishes::default(),
            calls: VecDeque::new(),
            caller: None,
            settlements: Vec::new(),
            output: Output::new(),
            liveness: Liveness::new(accepted),
            failure: None,
        }
    }

    /// Notes a sign of life, or that the client is not being listened to.
    pub(crate) fn heard(&mut self, now: Instant) {
        self.liveness.last_heard = now;
    }

    pub(crate) fn output(&self) -> &[u8] {
        self.output.bytes()
    }

    pub(crate) fn sent(&mut self, now: Instant, bytes: usize) {
        self.output.consume(bytes);
        self.liveness.sent(now);
    }

    /// Does what is due, and returns when more is.
    pub(crate) fn advance(&mut self, now: Instant) -> Option<Instant> {
        self.send_held_back();
        if self.phase > Phase::Methods {
            // Its time to read the last frames begins when they are all there.
            let began = self.liveness.deadline.unwrap_or(now + limits::CLOSING);
            self.liveness.deadline = Some(began).filter(|_| self.is_idle());
        }
        let next = loop {
            match self.liveness.next(now, !self.output().is_empty()) {
                Some((due, timer)) if due <= now => self.expire(now, timer),
                next => break next.map(|(due, _)| due),
            }
        };
        next.into_iter().chain(self.publishes.retry_at(now)).min()
    }

    fn expire(&mut self, now: Instant, timer: Timer) {
        match timer {
            Timer::Heartbeat => {
                self.output.frame(&AMQPFrame::Heartbeat);
                self.liveness.sent(now);
            }
            Timer::Deadline if self.phase > Phase::Methods => self.hang_up(),
            Timer::Deadline => self.lose(format!("no handshake in {:?}", limits::HANDSHAKE)),
            Timer::Silence => self.lose("it missed two heartbeats".into()),
            Timer::Unread => self.lose(format!("it read nothing for {:?}", limits::UNREAD)),
        }
    }

    /// These come before any call that is taken later.
    pub(crate) fn take_settlements(&mut self) -> Vec<(D, Settlement)> {
        std::mem::take(&mut self.settlements)
    }

    /// Closes it for a cause that is not the client's.
    pub(crate) fn force_close(&mut self, cause: &Exception) {
        self.close_connection(cause, Default::default());
    }

    fn is_idle(&self) -> bool {
        self.calls.is_empty() && self.caller.is_none()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.phase == Phase::Nothing
            && self.is_idle()
            && self.publishes.is_empty()
            && self.output().is_empty()
    }

    pub(crate) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    fn make_name(&mut self, prefix: &str) -> String {
        self.names_made += 1;
        format!("{prefix}{}-{}", self.id, self.names_made)
    }
}
