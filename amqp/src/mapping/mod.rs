//! AMQP's exchanges, queues and messages in dotroute's terms, and back. Nothing here does I/O.

pub(crate) mod arguments;
pub(crate) mod death;
pub(crate) mod exchange;
pub(crate) mod message;
