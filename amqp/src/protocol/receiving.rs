//! From bytes to frames, and each frame to its handler.

use amq_protocol::{
    frame::{AMQPFrame, FRAME_OVERHEAD, frame_len, parse_frame},
    protocol::AMQPClass,
};
use bytes::{Buf, BytesMut};

use super::{
    Connection, Phase,
    calls::Settlement,
    channel::Channel,
    methods::{MethodId, method},
};
use crate::{
    exception::{Code, Result},
    limits,
};

/// Why it stopped taking frames.
enum Pause {
    NeedsBytes,
    IsBusy,
}

impl<D> Connection<D> {
    /// Takes as many frames from `input` as it can now. `has_ended` says that no more will come.
    pub(crate) fn receive(&mut self, input: &mut BytesMut, has_ended: bool) {
        let pause = loop {
            if let Err(pause) = self.receive_one(input) {
                break pause;
            }
        };
        // What it holds may be just what has to be drained before it can publish again.
        let is_gone = has_ended || self.output.is_discarded;
        if (is_gone && self.publishes.is_blocked())
            || (has_ended && matches!(pause, Pause::NeedsBytes))
        {
            self.ended();
        }
    }

    fn receive_one(&mut self, input: &mut BytesMut) -> Result<(), Pause> {
        if !self.is_idle() || self.publishes.is_full() || self.output().len() > limits::OUTPUT_BYTES
        {
            return Err(Pause::IsBusy);
        }
        match self.phase {
            Phase::ProtocolHeader => {
                return self.receive_protocol_header(input).ok_or(Pause::NeedsBytes);
            }
            Phase::Hangup | Phase::Nothing => input.clear(),
            _ => {}
        }
        let (frame, length) = match self.first_frame(input) {
            Ok(frame) => frame.ok_or(Pause::NeedsBytes)?,
            Err(exception) => {
                self.close_connection(&exception, MethodId::default());
                self.phase = self.phase.max(Phase::Hangup);
                return Ok(());
            }
        };
        let (channel, mut id) = (frame.channel_id(), MethodId::PUBLISH);
        if let AMQPFrame::Method(_, method) = &frame {
            if !streams(method) && !self.publishes.is_empty() {
                return Err(Pause::IsBusy);
            }
            id = MethodId::of(method);
        }
        if let Err(exception) = self.receive_frame(frame, &input[..length]) {
            self.fail(channel, id, &exception);
        }
        input.advance(length);
        Ok(())
    }

    /// With its length. One that is too long is refused before it has arrived.
    fn first_frame(&self, input: &[u8]) -> Result<Option<(AMQPFrame, usize)>> {
        let Ok(length) = frame_len(input) else { return Ok(None) };
        let most = self.output.frame_bytes;
        // As in RabbitMQ, since some clients leave the overhead out of their count.
        Code::FrameError.unless(length <= u64::from(most) + FRAME_OVERHEAD as u64, || {
            format!("a frame of {length} bytes is too large; keep to the frame_max of {most}")
        })?;
        let Some(bytes) = input.get(..length as usize) else { return Ok(None) };
        let malformed =
            |_| Code::FrameError.because("a frame is malformed, or has text that is not UTF-8");
        Ok(Some((parse_frame(bytes).map_err(malformed)?.1, bytes.len())))
    }

    fn receive_frame(&mut self, frame: AMQPFrame, bytes: &[u8]) -> Result<()> {
        match frame {
            AMQPFrame::Heartbeat => Ok(()),
            AMQPFrame::Method(0, method) => self.receive_on_connection(method),
            _ if self.phase == Phase::CloseOk => Ok(()),
            AMQPFrame::Method(id, method) => self.receive_on_channel(id, method),
            AMQPFrame::Header(id @ 1.., _) | AMQPFrame::Body(id @ 1.., _)
                if self.channel(id)?.is_closing =>
            {
                Ok(())
            }
            AMQPFrame::Header(id @ 1.., header) => self.receive_header(id, header, bytes),
            AMQPFrame::Body(id @ 1.., body) => self.receive_body(id, body),
            other => Err(Code::UnexpectedFrame.because(format!("{other:?} has no place here"))),
        }
    }

    pub(super) fn channel(&mut self, id: u16) -> Result<&mut Channel<D>> {
        let closed =
            || Code::ChannelError.because(format!("expected 'channel.open' on channel {id}"));
        self.channels.get_mut(&id).ok_or_else(closed)
    }

    fn open_channel(&mut self, id: u16) -> Result<()> {
        let most = self.client.channels;
        Code::ChannelError
            .unless(self.phase == Phase::Methods, || "the connection is not open yet")?;
        Code::NotAllowed
            .unless(id <= most, || format!("channel {id} is above the channel_max of {most}"))?;
        Code::ChannelError
            .unless(!self.channels.contains_key(&id), || "second 'channel.open' seen")?;
        self.channels.insert(id, Channel::new());
        self.output.method(id, method!(Channel::OpenOk {}));
        Ok(())
    }

    fn receive_on_channel(&mut self, id: u16, method: AMQPClass) -> Result<()> {
        match method {
            method!(Channel::Open(_)) if self.channels.get(&id).is_none_or(|it| !it.is_closing) => {
                return self.open_channel(id);
            }
            // It crossed with the client's own close.
            method!(Channel::CloseOk(_)) if !self.channels.contains_key(&id) => return Ok(()),
            _ => {}
        }
        let channel = self.channel(id)?;
        Code::UnexpectedFrame.unless(
            channel.arriving.is_none(),
            || "expected the content of a publish, but got a method",
        )?;
        match method {
            method!(Channel::Close(_)) => self.channel_closed_by_client(id),
            method!(Channel::CloseOk(_)) if channel.is_closing => drop(self.channels.remove(&id)),
            _ if channel.is_closing => {}
            method!(Basic::Publish(publish)) => return self.begin_publish(id, publish),
            method!(Basic::Ack { delivery_tag, multiple }) => {
                return self.settle(id, delivery_tag, multiple, Settlement::Acknowledge);
            }
            method!(Basic::Nack { delivery_tag, multiple, requeue }) => {
                return self.settle(id, delivery_tag, multiple, refusal(requeue));
            }
            method!(Basic::Reject { delivery_tag, requeue }) => {
                return self.settle(id, delivery_tag, false, refusal(requeue));
            }
            AMQPClass::Basic(_) => return self.receive_consuming(id, method),
            AMQPClass::Exchange(_) | AMQPClass::Queue(_) => {
                return self.receive_topology(id, method);
            }
            method!(Confirm::Select { nowait }) => {
                channel.publishes.get_or_insert(0);
                if !nowait {
                    self.output.method(id, method!(Confirm::SelectOk {}));
                }
            }
            method!(Channel::Flow { active: true }) => {
                self.output.method(id, method!(Channel::FlowOk { active: true }));
            }
            method!(Access::Request(_)) => self.output.method(id, method!(Access::RequestOk {})),
            method!(Channel::Flow(_)) => {
                let cause = "active=false; to get fewer messages, set a prefetch";
                return Err(Code::NotImplemented.because(cause));
            }
            AMQPClass::Tx(_) => {
                let cause = "dotroute has no transactions; use publisher confirms";
                return Err(Code::NotImplemented.because(cause));
            }
            other => return Err(MethodId::of(&other).unexpected()),
        }
        Ok(())
    }
}

/// Whether it can go ahead while earlier publishes are on their way.
fn streams(method: &AMQPClass) -> bool {
    matches!(
        method,
        method!(Basic::Publish(_))
            | method!(Basic::Ack(_))
            | method!(Basic::Nack(_))
            | method!(Basic::Reject(_))
            | method!(Connection::CloseOk(_))
    )
}

fn refusal(requeue: bool) -> Settlement {
    if requeue { Settlement::Requeue } else { Settlement::Reject }
}
