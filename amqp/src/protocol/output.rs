//! The frames that wait for the client.

use amq_protocol::{
    frame::{AMQPFrame, FRAME_OVERHEAD, WriteContext, gen_frame},
    protocol::{AMQPClass, basic, constants},
};
use bytes::{Buf, BufMut, BytesMut};

use crate::{limits, mapping::message::Content};

pub(super) struct Output {
    bytes: BytesMut,
    /// The client's limit.
    pub(super) frame_bytes: u32,
    /// Once the client is gone, nothing is kept for it.
    pub(super) is_discarded: bool,
    scratch: Vec<u8>,
}

impl Output {
    pub(super) fn new() -> Self {
        let (bytes, is_discarded, scratch) = Default::default();
        Self { bytes, frame_bytes: limits::FRAME_BYTES, is_discarded, scratch }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.bytes.advance(count.min(self.bytes.len()));
        if self.bytes.is_empty() && self.bytes.try_reclaim(4 * limits::DELIVERY_BYTES) {
            self.bytes = BytesMut::new();
        }
    }

    pub(super) fn discard(&mut self) {
        (self.bytes, self.is_discarded) = (BytesMut::new(), true);
    }

    pub(super) fn room_for_deliveries(&self) -> usize {
        if self.is_discarded { 0 } else { limits::DELIVERY_BYTES.saturating_sub(self.bytes.len()) }
    }

    pub(super) fn frame(&mut self, frame: &AMQPFrame) {
        match gen_frame(frame)(WriteContext::from(std::mem::take(&mut self.scratch))) {
            Ok(written) => self.scratch = written.write,
            // Every string has been through `short`.
            Err(cause) => tracing::error!(%cause, ?frame, "cannot encode a frame; report this"),
        }
        if !self.is_discarded {
            self.bytes.put_slice(&self.scratch);
        }
        self.scratch.clear();
    }

    pub(super) fn method(&mut self, channel: u16, method: AMQPClass) {
        self.frame(&AMQPFrame::Method(channel, method));
    }

    pub(super) fn message(&mut self, channel: u16, method: AMQPClass, content: &Content) {
        self.method(channel, method);
        let (class, weight) = (basic::CLASS_ID.to_be_bytes(), [0; 2]);
        let size = (content.body.len() as u64).to_be_bytes();
        self.raw(constants::FRAME_HEADER, channel, &[&class, &weight, &size, &content.properties]);
        for part in content.body.chunks(self.frame_bytes as usize - FRAME_OVERHEAD) {
            self.raw(constants::FRAME_BODY, channel, &[part]);
        }
    }

    /// The library would want the properties decoded, and a copy of each part of the body.
    fn raw(&mut self, kind: u8, channel: u16, payload: &[&[u8]]) {
        if self.is_discarded {
            return;
        }
        self.bytes.put_u8(kind);
        self.bytes.put_u16(channel);
        self.bytes.put_u32(payload.iter().map(|part| part.len() as u32).sum());
        payload.iter().for_each(|part| self.bytes.put_slice(part));
        self.bytes.put_u8(constants::FRAME_END);
    }
}
