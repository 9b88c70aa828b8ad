//! Connections that keep order, as TCP's do, and that can be slow, half-open or cut.

use std::collections::BTreeMap;

use dotroute_chaos::{
    history::{ProcessId, Time},
    schedule::NetworkFault,
};

use crate::world::{Event, SocketId, ToClient, ToHub, World};

#[derive(Default)]
pub(crate) struct Network {
    sockets: BTreeMap<SocketId, Socket>,
    last_socket: SocketId,
    /// What new connections of a client meet, and until when.
    lasting: BTreeMap<ProcessId, (NetworkFault, Time)>,
}

struct Socket {
    client: ProcessId,
    requests: Direction,
    replies: Direction,
}

#[derive(Default)]
struct Direction {
    /// Nothing that is sent from now on arrives before this.
    earliest: Time,
    /// Nothing arrives any more, not even what is on its way.
    is_broken: bool,
}

impl Direction {
    fn arrival(&mut self, world: &mut World) -> Option<Time> {
        self.earliest = self.earliest.max(world.within(world.plan.latency));
        (!self.is_broken).then_some(self.earliest)
    }
}

impl Network {
    pub(crate) fn open(&mut self, world: &mut World, client: ProcessId) -> SocketId {
        self.last_socket += 1;
        let (id, (requests, replies)) = (self.last_socket, Default::default());
        self.sockets.insert(id, Socket { client, requests, replies });
        if let Some(&(fault, until)) = self.lasting.get(&client).filter(|it| it.1 > world.now) {
            self.strike(world, id, fault, until);
        }
        id
    }

    pub(crate) fn send_to_hub(&mut self, world: &mut World, id: SocketId, frame: ToHub) {
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        match socket.requests.arrival(world) {
            Some(time) => world.schedule(time, Event::AtHub(id, frame)),
            None if matches!(frame, ToHub::Close) => self.forget(id),
            None => {}
        }
    }

    pub(crate) fn send_to_client(&mut self, world: &mut World, id: SocketId, frame: ToClient) {
        if let Some(socket) = self.sockets.get_mut(&id)
            && let Some(time) = socket.replies.arrival(world)
        {
            world.schedule(time, Event::AtClient(socket.client, id, frame));
        }
    }

    /// Whether a frame that is due has not been lost on the way.
    pub(crate) fn lets_through(&mut self, event: &Event) -> bool {
        let socket = |id| self.sockets.get(id);
        match event {
            Event::AtHub(id, ToHub::Close) => {
                self.forget(*id);
                true
            }
            Event::AtHub(id, _) => socket(id).is_some_and(|it| !it.requests.is_broken),
            Event::AtClient(_, id, ToClient::Reply(..)) => {
                socket(id).is_some_and(|it| !it.replies.is_broken)
            }
            _ => true,
        }
    }

    fn forget(&mut self, id: SocketId) {
        self.sockets.remove(&id);
    }

    /// Applies a fault to the connections of `client`, or else of all.
    pub(crate) fn inject(
        &mut self,
        world: &mut World,
        client: Option<ProcessId>,
        fault: NetworkFault,
        until: Time,
    ) {
        let is_hit = |socket: &Socket| client.is_none_or(|client| client == socket.client);
        let hit: Vec<_> = self.sockets.iter().filter(|it| is_hit(it.1)).map(|it| *it.0).collect();
        hit.into_iter().for_each(|id| self.strike(world, id, fault, until));
        if let Some(client) = client
            && !matches!(fault, NetworkFault::Cut | NetworkFault::Strand)
        {
            self.lasting.insert(client, (fault, until));
        }
    }

    fn strike(&mut self, world: &mut World, id: SocketId, fault: NetworkFault, until: Time) {
        let Some(Socket { client, requests, replies }) = self.sockets.get_mut(&id) else { return };
        match fault {
            NetworkFault::Silence | NetworkFault::Slow => {
                requests.earliest = requests.earliest.max(until);
                replies.earliest = replies.earliest.max(until);
            }
            NetworkFault::LoseReplies => replies.is_broken = true,
            NetworkFault::Strand => (requests.is_broken, replies.is_broken) = (true, true),
            NetworkFault::Cut | NetworkFault::Refuse => {
                // Each end hears of it in its own time, and gets what was on its way until then.
                let latency = world.plan.latency;
                let (at_hub, at_client) = (world.within(latency), world.within(latency));
                world.schedule(at_hub, Event::AtHub(id, ToHub::Close));
                world.schedule(at_client, Event::AtClient(*client, id, ToClient::Close));
            }
        }
    }
}
