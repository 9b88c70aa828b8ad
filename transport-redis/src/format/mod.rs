//! What is stored in Redis, as `docs/reference/redis-format.md` describes it. Nothing here talks to a server.

pub(crate) mod entry;
pub(crate) mod handout;
mod head;
pub(crate) mod layout;
pub(crate) mod pack;
pub(crate) mod record;
pub(crate) mod spec;

use dotroute_core::{Error, ErrorKind};
use redis::{Cmd, RedisWrite};

/// The versions of what is stored. An exchange stays in the first until it needs the latest, and a client
/// refuses one of any other.
pub(crate) const FIRST_FORMAT: &str = "1";
pub(crate) const LATEST_FORMAT: &str = "2";

/// Adds `value` to `command` as one argument.
pub(crate) fn write_json(command: &mut Cmd, value: &impl serde::Serialize) {
    let written = serde_json::to_writer(command.writer_for_next_arg(), value);
    debug_assert!(written.is_ok(), "text, numbers and lists of them always go into memory");
}

/// The error for something stored or answered that makes no sense.
pub(crate) fn unreadable(what: impl std::fmt::Display) -> Error {
    let message = format!("cannot read {what}; check that nothing else writes to dotroute's keys");
    Error::new(ErrorKind::Backend, message)
}
