//! An amount of messages, by every measure that a limit goes by.

use std::ops::{Add, AddAssign, SubAssign};

use crate::{Envelope, transport::Run};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) messages: u64,
    /// By [`Envelope::size`].
    pub(super) bytes: u64,
    /// By [`Envelope::footprint`].
    pub(super) footprint: u64,
}

impl Load {
    #[inline]
    pub(super) fn of_message(message: &Envelope) -> Self {
        Self { messages: 1, bytes: message.size(), footprint: message.footprint() }
    }

    pub(super) fn of_run(run: &Run) -> Self {
        Self { messages: run.len(), bytes: run.bytes(), footprint: run.footprint() }
    }
}

impl Add for Load {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            messages: self.messages + other.messages,
            bytes: self.bytes + other.bytes,
            footprint: self.footprint + other.footprint,
        }
    }
}

impl AddAssign for Load {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.messages -= other.messages;
        self.bytes -= other.bytes;
        self.footprint -= other.footprint;
    }
}
