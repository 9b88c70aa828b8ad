//! The work tree against the release.
#![cfg(test)]

mod api;
mod api_changes;
mod mixed_versions;
mod redis_dump;
mod time;

use std::path::PathBuf;

use anyhow::Result;
use dotroute_compat::request::{Received, Sample};

#[derive(Clone, Copy)]
enum Version {
    Old,
    New,
}

impl Version {
    fn peer(self) -> Result<PathBuf> {
        match self {
            Self::Old => dotroute_compat::release_peer(),
            Self::New => Ok(env!("CARGO_BIN_EXE_compat-peer").into()),
        }
    }
}

/// Checks that exactly these messages came, whole, in order and with these counts of deliveries.
#[track_caller]
fn assert_received(received: &[Received], expected: impl IntoIterator<Item = (u8, u32)>) {
    let received = received.iter().map(|it| (it.message.clone(), it.deliveries, it.redelivered));
    let expected =
        expected.into_iter().map(|(number, count)| (Sample::order(number), count, count > 1));
    assert_eq!(Vec::from_iter(received), Vec::from_iter(expected));
}

fn first_deliveries(numbers: impl IntoIterator<Item = u8>) -> impl Iterator<Item = (u8, u32)> {
    numbers.into_iter().map(|number| (number, 1))
}
