//! The headers that tie a reply to its request.

/// The queue that a request's reply is offered to.
pub(super) const REPLY_TO: &str = "reply-to";
/// The id of the request that a reply answers.
pub(super) const CORRELATION_ID: &str = "correlation-id";
/// If it is [`FAILED`], the reply's payload is the text of an error.
pub(super) const REPLY_STATUS: &str = "reply-status";
pub(super) const FAILED: &str = "error";
