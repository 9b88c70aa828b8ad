//! Calls to the backend, and what the client is told when they return.

use amq_protocol::protocol::AMQPClass;

use super::{
    Connection, Phase,
    calls::{Answer, Call, ConsumerId, Settlement},
    channel::Consumer,
    methods::{MethodId, method},
};
use crate::{exception::Result, short_string::short};

/// The method that has made a call.
pub(super) struct Caller {
    pub(super) channel: u16,
    pub(super) id: MethodId,
    pub(super) reply: Reply,
}

/// What is left to do when a call has succeeded.
pub(super) enum Reply {
    Nothing,
    Method(AMQPClass),
    Opened,
    Declared { queue: String },
    Purged,
    Deleted,
    Consuming { id: ConsumerId, consumer: Consumer, nowait: bool },
    Got { acknowledges: bool },
}

impl Reply {
    pub(super) fn unless(self, nowait: bool) -> Self {
        if nowait { Self::Nothing } else { self }
    }
}

impl<D> Connection<D> {
    /// The next call, once the last has been [answered](Self::answered).
    pub(crate) fn next_call(&mut self) -> Option<Call<D>> {
        let (call, caller) = self.calls.pop_front_if(|_| self.caller.is_none())?;
        self.caller = Some(caller);
        Some(call)
    }

    pub(crate) fn answered(&mut self, result: Result<Answer<D>>) {
        let Some(Caller { channel, id, reply }) = self.caller.take() else { return };
        match result {
            // Only the connection's own close-ok may follow its close.
            Ok(answer) if self.phase > Phase::Methods && channel > 0 => {
                if let Answer::Taken { delivery, .. } = answer {
                    self.settlements.push((delivery.unsettled, Settlement::Release));
                }
            }
            Ok(answer) => self.reply(channel, reply, answer),
            Err(exception) if self.phase > Phase::Methods => {
                self.failure.get_or_insert_with(|| exception.to_string());
            }
            // A close that has failed leaves no channel to report it on.
            Err(exception) if self.channels.get(&channel).is_none_or(|it| it.is_closing) => {
                self.close_connection(&exception, id);
            }
            Err(exception) => self.fail(channel, id, &exception),
        }
    }

    fn reply(&mut self, channel: u16, reply: Reply, answer: Answer<D>) {
        let (message_count, consumer_count) = match answer {
            Answer::Counts { messages, consumers } => (messages, consumers),
            _ => (0, 0),
        };
        let method = match reply {
            Reply::Nothing => return,
            Reply::Method(method) => method,
            Reply::Opened if self.phase != Phase::Open => return,
            Reply::Opened => {
                (self.phase, self.liveness.deadline) = (Phase::Methods, None);
                method!(Connection::OpenOk {})
            }
            Reply::Declared { queue } => {
                method!(Queue::DeclareOk { queue: short(&queue), message_count, consumer_count })
            }
            Reply::Purged => method!(Queue::PurgeOk { message_count }),
            Reply::Deleted => method!(Queue::DeleteOk { message_count }),
            Reply::Consuming { id, consumer, nowait } => {
                let consumer_tag = short(&consumer.tag);
                self.channels
                    .entry(channel)
                    .and_modify(|it| drop(it.consumers.insert(id, consumer)));
                if nowait {
                    return;
                }
                method!(Basic::ConsumeOk { consumer_tag })
            }
            Reply::Got { acknowledges } => match answer {
                Answer::Taken { delivery, left } => {
                    return self.send_taken(channel, delivery, acknowledges, left);
                }
                _ => method!(Basic::GetEmpty {}),
            },
        };
        self.output.method(channel, method);
    }
}
