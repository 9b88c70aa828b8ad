//! Core's protocol in MessagePack frames. `docs/reference/hub-protocol.md` describes it for other languages.

mod codec;
#[cfg(test)]
mod release_frames;
#[cfg(test)]
pub(crate) mod tests;
mod token;

pub(crate) use codec::{
    HELLO_BYTES, REQUEST_VALUES, check_request_size, decode_call, decode_hello, decode_reply,
    decode_request, encode,
};
pub(crate) use dotroute_core::internal::protocol::*;
pub(crate) use token::{check_token, checked_token};
