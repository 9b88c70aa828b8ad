//! The list of an exchange's shards.

use std::sync::Arc;

use dotroute_core::{Result, limits};
use itertools::Itertools;

use super::unreadable;

/// The tag of each shard, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout(pub(crate) Arc<[u32]>);

impl Layout {
    pub(crate) fn single() -> Self {
        Self([0].into())
    }

    /// As it is stored: nothing for one shard.
    pub(crate) fn text(&self) -> String {
        if self.0.len() == 1 { String::new() } else { self.0.iter().join(" ") }
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let tags = text.split(' ').map(str::parse).collect::<Result<Vec<u32>, _>>().ok();
        let is_sound = |tags: &Vec<u32>| {
            tags.len() <= limits::SHARDS && tags[0] == 0 && tags.iter().all_unique()
        };
        tags.filter(is_sound)
            .map(|tags| Self(tags.into()))
            .ok_or_else(|| unreadable("the list of shards"))
    }
}
