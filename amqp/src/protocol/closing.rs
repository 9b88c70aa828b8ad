//! How channels and the connection end, and give back what they have.

use super::{
    Connection, Phase,
    answering::{Caller, Reply},
    calls::{Call, Settlement},
    channel::Channel,
    methods::{MethodId, method},
};
use crate::{exception::Exception, short_string::short};

impl<D> Connection<D> {
    /// Closes the channel or the connection, as the exception's code says.
    pub(super) fn fail(&mut self, id: u16, cause: MethodId, exception: &Exception) {
        if id == 0 || !exception.code.closes_only_a_channel() {
            return self.close_connection(exception, cause);
        }
        let Some(open) = self.channels.get_mut(&id).filter(|channel| !channel.is_closing) else {
            return;
        };
        let failed = std::mem::replace(open, Channel { is_closing: true, ..Channel::new() });
        tracing::info!(exception = ?exception.to_string(), "closed an AMQP channel");
        let close = method!(Channel::Close {
            reply_code: exception.code as u16,
            reply_text: short(&exception.to_string()),
            class_id: cause.0,
            method_id: cause.1,
        });
        self.give_back([failed], id, Reply::Method(close));
    }

    pub(super) fn channel_closed_by_client(&mut self, id: u16) {
        let closed = self.channels.remove(&id);
        self.give_back(closed, id, Reply::Method(method!(Channel::CloseOk {})));
    }

    fn give_back(&mut self, channels: impl IntoIterator<Item = Channel<D>>, id: u16, reply: Reply) {
        let (mut consumers, mut unacknowledged) = (Vec::new(), Vec::new());
        for mut channel in channels {
            self.publishes.forget_arriving(channel.arriving.as_deref());
            consumers.extend(channel.consumers.into_keys());
            unacknowledged.extend(channel.unacknowledged.take_all());
            let unseen = channel.held_back.into_iter();
            self.settlements.extend(unseen.map(|(_, it)| (it.unsettled, Settlement::Release)));
        }
        let caller = Caller { channel: id, id: MethodId::default(), reply };
        self.calls.push_back((Call::Cancel { consumers, unacknowledged }, caller));
    }

    pub(super) fn close_connection(&mut self, exception: &Exception, cause: MethodId) {
        if self.phase > Phase::Methods {
            return;
        }
        let text = exception.to_string();
        if self.phase == Phase::ProtocolHeader {
            return self.lose(text);
        }
        let close = method!(Connection::Close {
            reply_code: exception.code as u16,
            reply_text: short(&text),
            class_id: cause.0,
            method_id: cause.1,
        });
        self.output.method(0, close);
        self.failure = Some(text);
        self.leave(Phase::CloseOk, Reply::Nothing);
    }

    /// Gives back all that the client has, and goes on to a phase of closing. Publishes that have arrived
    /// whole are still stored.
    pub(super) fn leave(&mut self, phase: Phase, reply: Reply) {
        if self.phase == Phase::Methods {
            let channels = std::mem::take(&mut self.channels);
            self.give_back(channels.into_values(), 0, Reply::Nothing);
            self.calls
                .push_back((Call::Close, Caller { channel: 0, id: MethodId::default(), reply }));
        } else if let Reply::Method(method) = reply {
            self.output.method(0, method);
        }
        if self.phase <= Phase::Methods {
            (self.liveness.deadline, self.liveness.heartbeat) = (None, None);
        }
        self.phase = self.phase.max(phase);
    }

    /// The client has sent its last byte.
    pub(super) fn ended(&mut self) {
        match self.phase {
            // That is how a port is probed.
            Phase::ProtocolHeader => self.hang_up(),
            // It may still be reading.
            Phase::CloseOk | Phase::Hangup | Phase::Nothing => self.phase = Phase::Nothing,
            _ => self.lose("it hung up without closing".into()),
        }
    }

    /// The client can be told nothing more, but what it has sent is still done.
    pub(crate) fn cannot_send(&mut self) {
        self.output.discard();
    }

    pub(super) fn lose(&mut self, cause: String) {
        if self.phase <= Phase::Methods {
            self.failure = Some(cause);
        }
        self.hang_up();
    }

    pub(super) fn hang_up(&mut self) {
        self.leave(Phase::Nothing, Reply::Nothing);
        self.cannot_send();
        self.liveness.deadline = None;
    }
}
