//! How messages and figures are written down, and read back.

pub(crate) mod json_line;
pub(crate) mod message;
pub(crate) mod message_pack;
pub(crate) mod options;
pub(crate) mod queue_json;
pub(crate) mod table;
pub(crate) mod text;
pub(crate) mod timing;
