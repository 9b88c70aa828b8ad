//! What is stored in Redis, as `docs/redis.md` describes it. Nothing here talks to a server.

pub(crate) mod entry;
pub(crate) mod pack;
pub(crate) mod record;
pub(crate) mod spec;

use dotroute_core::{Error, ErrorKind};
use redis::{Cmd, RedisWrite};

/// The version of what is stored. A client refuses an exchange of any other.
pub(crate) const FORMAT: &str = "1";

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
