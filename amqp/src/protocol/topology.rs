//! The methods of exchanges and queues.

use amq_protocol::{
    protocol::{AMQPClass, queue},
    types::ShortString,
};

use super::{
    Connection,
    answering::{Caller, Reply},
    calls::{Binding, Call, DIRECT_REPLIES},
    methods::{MethodId, method},
};
use crate::{
    exception::{Code, Result},
    short_string::short,
};

impl<D> Connection<D> {
    pub(super) fn receive_topology(&mut self, channel: u16, method: AMQPClass) -> Result<()> {
        let id = MethodId::of(&method);
        let (nowait, reply, call) = match method {
            method!(Exchange::Declare(declare)) => (
                declare.nowait,
                Reply::Method(method!(Exchange::DeclareOk {})),
                Call::DeclareExchange(declare),
            ),
            method!(Exchange::Delete(delete)) => (
                delete.nowait,
                Reply::Method(method!(Exchange::DeleteOk {})),
                Call::DeleteExchange(delete),
            ),
            method!(Exchange::Bind(_)) | method!(Exchange::Unbind(_)) => {
                let cause = "dotroute binds no exchange to another; bind the queues to both";
                return Err(Code::NotImplemented.because(cause));
            }
            // Some clients declare whatever they consume.
            method!(Queue::Declare { queue, nowait, .. }) if queue.as_str() == DIRECT_REPLIES => {
                if !nowait {
                    let declared =
                        method!(Queue::DeclareOk { queue, message_count: 0, consumer_count: 1 });
                    self.output.method(channel, declared);
                }
                return Ok(());
            }
            method!(Queue::Declare(mut declare)) => {
                let queue = self.declared_name(channel, &declare)?;
                declare.queue = short(&queue);
                self.channel(channel)?.last_declared = Some(queue.clone());
                (declare.nowait, Reply::Declared { queue }, Call::DeclareQueue(declare))
            }
            method!(Queue::Bind { queue, exchange, routing_key, nowait, .. }) => {
                let binding = self.binding(channel, &queue, exchange, routing_key)?;
                (nowait, Reply::Method(method!(Queue::BindOk {})), Call::Bind(binding))
            }
            method!(Queue::Unbind { queue, exchange, routing_key, .. }) => {
                let binding = self.binding(channel, &queue, exchange, routing_key)?;
                (false, Reply::Method(method!(Queue::UnbindOk {})), Call::Unbind(binding))
            }
            method!(Queue::Purge { queue, nowait }) => {
                let queue = self.channel(channel)?.queue_name(queue.as_str())?;
                (nowait, Reply::Purged, Call::Purge { queue })
            }
            method!(Queue::Delete(mut delete)) => {
                delete.queue = short(&self.channel(channel)?.queue_name(delete.queue.as_str())?);
                (delete.nowait, Reply::Deleted, Call::DeleteQueue(delete))
            }
            _ => return Err(id.unexpected()),
        };
        self.calls.push_back((call, Caller { channel, id, reply: reply.unless(nowait) }));
        Ok(())
    }

    fn declared_name(&mut self, channel: u16, declare: &queue::Declare) -> Result<String> {
        let name = declare.queue.as_str();
        if declare.passive {
            return self.channel(channel)?.queue_name(name);
        }
        Code::PreconditionFailed
            .unless(!name.contains('\0'), || "a queue's name cannot have a NUL")?;
        for prefix in ["amq.", "~"] {
            Code::AccessRefused.unless(!name.starts_with(prefix), || {
                format!("queue name '{name}' contains reserved prefix '{prefix}*'")
            })?;
        }
        Ok(if name.is_empty() { self.make_name("amq.gen-") } else { name.to_owned() })
    }

    fn binding(
        &mut self,
        channel: u16,
        stated_queue: &ShortString,
        exchange: ShortString,
        key: ShortString,
    ) -> Result<Binding> {
        let queue = self.channel(channel)?.queue_name(stated_queue.as_str())?;
        let key =
            if stated_queue.is_empty() && key.is_empty() { queue.clone() } else { key.into() };
        Ok(Binding { queue, exchange: exchange.into(), key })
    }
}
