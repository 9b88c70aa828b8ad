//! A client's transport: calls out, answers and deliveries in, heartbeats both ways.

use std::collections::BTreeMap;

use dotroute_chaos::history::{ProcessId, Time};
use dotroute_core::{
    Error, ErrorKind, Result,
    internal::protocol::{Hello, NO_CALL, Reply, Request, Welcome},
    transport::{RawDelivery, Terms},
};

use crate::{
    network::Network,
    plan::LIVENESS,
    world::{SocketId, ToClient, ToHub, World},
};

const HEARTBEAT: Time = LIVENESS / 8;

/// Who waits for the answer to a call.
#[derive(Clone, Copy, Debug)]
pub(super) enum Waiter {
    Connection,
    /// With what `Declared::begin_declaring` returned.
    Declaration(u64),
    Refresh,
    Recurrence,
    Nobody,
    Batch(u64),
    Subscription(u64),
}

pub(super) enum News {
    Welcome(Welcome),
    Answer(Waiter, Result<Reply>),
    QueuesChanged,
    Commit(u64),
    Lost(Error),
}

/// What the hub has pushed to one consumer.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) deliveries: Vec<RawDelivery>,
    pub(super) terms: Option<Terms>,
    pub(super) is_gone: bool,
}

impl Inbox {
    pub(super) fn has_news(&self) -> bool {
        self.is_gone || self.terms.is_some() || !self.deliveries.is_empty()
    }
}

/// One connection.
pub(super) struct Endpoint {
    socket: SocketId,
    last_call: u64,
    waiters: BTreeMap<u64, Waiter>,
    pub(super) inboxes: BTreeMap<u64, Inbox>,
    pub(super) next_heartbeat: Time,
    silence: Time,
}

/// All that a client can act on.
pub(crate) struct Context<'a> {
    pub(crate) world: &'a mut World,
    pub(crate) network: &'a mut Network,
}

pub(super) fn disconnected(cause: &str) -> Error {
    Error::new(ErrorKind::Disconnected, cause)
}

impl Endpoint {
    pub(super) fn dial(cx: &mut Context<'_>, process: ProcessId, hello: &Hello) -> Self {
        let socket = cx.network.open(cx.world, process);
        cx.network.send_to_hub(cx.world, socket, ToHub::Hello(Box::new(hello.clone())));
        let (waiters, inboxes) = Default::default();
        let next_heartbeat = cx.world.now + HEARTBEAT;
        Self { socket, last_call: 0, waiters, inboxes, next_heartbeat, silence: 0 }
    }

    pub(super) fn call(&mut self, cx: &mut Context<'_>, waiter: Waiter, request: Request<'static>) {
        self.last_call += 1;
        self.waiters.insert(self.last_call, waiter);
        cx.network.send_to_hub(
            cx.world,
            self.socket,
            ToHub::Request(self.last_call, Box::new(request)),
        );
    }

    pub(super) fn tell(&self, cx: &mut Context<'_>, request: Request<'static>) {
        cx.network.send_to_hub(cx.world, self.socket, ToHub::Request(NO_CALL, Box::new(request)));
    }

    pub(super) fn close(self, cx: &mut Context<'_>) {
        cx.network.send_to_hub(cx.world, self.socket, ToHub::Close);
    }

    /// Sends a heartbeat if one is due, and says whether the hub still seems to be there.
    pub(super) fn keep_alive(&mut self, cx: &mut Context<'_>) -> bool {
        if cx.world.now >= self.next_heartbeat {
            self.next_heartbeat = cx.world.now + HEARTBEAT;
            self.silence += HEARTBEAT;
            self.tell(cx, Request::Heartbeat);
        }
        self.silence <= LIVENESS / 2
    }

    pub(super) fn receive(&mut self, socket: SocketId, frame: ToClient) -> Option<News> {
        if socket != self.socket {
            return None;
        }
        self.silence = 0;
        let ToClient::Reply(call, reply) = frame else {
            return Some(News::Lost(disconnected("the connection was closed")));
        };
        match (self.waiters.remove(&call), *reply) {
            (None, Reply::Welcome(welcome)) => return Some(News::Welcome(welcome)),
            (None, Reply::Failed { message, .. }) => {
                return Some(News::Lost(disconnected(&message)));
            }
            (None, Reply::Runs { consumer, runs }) => {
                let deliveries = runs.iter().flat_map(|run| run.to_deliveries());
                self.inboxes.get_mut(&consumer)?.deliveries.extend(deliveries);
            }
            (None, Reply::Gone { consumer }) => self.inboxes.get_mut(&consumer)?.is_gone = true,
            (None, Reply::Terms { consumer, terms }) => {
                self.inboxes.get_mut(&consumer)?.terms = Some(terms)
            }
            (None, Reply::QueuesChanged) => return Some(News::QueuesChanged),
            (None, Reply::Commit(number)) => return Some(News::Commit(number)),
            (None, _) => {}
            (Some(waiter), Reply::Failed { kind, message }) => {
                return Some(News::Answer(waiter, Err(Error::new(kind, message))));
            }
            (Some(waiter), reply) => return Some(News::Answer(waiter, Ok(reply))),
        }
        None
    }
}
