//! Frames to values and back, in bounded memory whatever the bytes are.

use dotroute_core::{
    Error, ErrorKind, Result,
    internal::protocol::{Hello, Reply, Request, VERSION},
    limits,
};
use rmp::Marker;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

/// The longest hello, and so the most that a stranger can make a hub read.
pub(crate) const HELLO_BYTES: usize = 4 * 1024;
/// The most MessagePack values in a request. One byte on the wire can take dozens once decoded.
pub(crate) const REQUEST_VALUES: usize = 512 * 1024;
/// A decoder's complaint quotes the peer, so only this much of it is kept.
const COMPLAINT_BYTES: usize = 200;

/// Appends `value` to `frame`.
pub(crate) fn encode(value: &impl Serialize, frame: &mut Vec<u8>) -> Result<()> {
    rmp_serde::encode::write_named(frame, value)
        .map_err(|cause| Error::new(ErrorKind::Codec, format!("cannot encode a frame: {cause}")))
}

pub(crate) fn decode_hello(frame: &[u8]) -> Result<Hello> {
    /// The one field that every version of the hello will have.
    #[derive(Deserialize)]
    struct Versioned {
        protocol: u32,
    }

    // The decoder's own complaint could quote the token.
    let malformed = |_| {
        Error::new(
            ErrorKind::Codec,
            "the first frame must be a hello: a MessagePack map of protocol, client, exchange, \
             liveness_ms and timeout_ms",
        )
    };
    match decode::<Versioned>(frame).map_err(malformed)?.protocol {
        VERSION => decode(frame).map_err(malformed),
        other => Err(Error::new(
            ErrorKind::Unsupported,
            format!(
                "the client speaks protocol version {other} and the hub version {VERSION}; \
                 upgrade the older of the two"
            ),
        )),
    }
}

/// It fails with `Unsupported` for a request, query or command of a later version.
pub(crate) fn decode_request(frame: &[u8]) -> Result<(u64, Request<'static>)> {
    check_values(frame)?;
    decode(frame)
}

/// The call number of a frame whose request is not understood.
pub(crate) fn decode_call(frame: &[u8]) -> Result<u64> {
    decode::<(u64, IgnoredAny)>(frame).map(|(call, _)| call)
}

pub(crate) fn decode_reply(frame: &[u8]) -> Result<(u64, Reply)> {
    decode(frame)
}

fn decode<T: DeserializeOwned>(frame: &[u8]) -> Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(frame);
    decoder.set_max_depth(limits::NESTING);
    T::deserialize(&mut decoder).map_err(|cause| {
        let cause = cause.to_string();
        // Serde has no other way to tell a name that it does not know from a malformed value.
        let is_unknown = cause.starts_with("unknown variant");
        let cause = cause[..cause.floor_char_boundary(COMPLAINT_BYTES)].escape_debug();
        if is_unknown {
            let message = format!("this version does not know that ({cause}); upgrade it");
            return Error::new(ErrorKind::Unsupported, message);
        }
        Error::new(ErrorKind::Codec, format!("a frame does not follow the protocol: {cause}"))
    })
}

/// Refuses a request that a hub would hang up on, so that only its own call fails.
pub(crate) fn check_request_size(frame: &[u8], max_bytes: usize) -> Result<()> {
    if frame.len() > max_bytes {
        return Err(too_large(max_bytes, "bytes"));
    }
    check_values(frame)
}

fn check_values(frame: &[u8]) -> Result<()> {
    // A value takes at least a byte, so most frames need no counting.
    if frame.len() <= REQUEST_VALUES {
        return Ok(());
    }
    let after_each_value = std::iter::successors(skip_value(frame), |rest| skip_value(rest));
    match { after_each_value }.nth(REQUEST_VALUES) {
        Some(_) => Err(too_large(REQUEST_VALUES, "values")),
        None => Ok(()),
    }
}

fn too_large(limit: usize, unit: &str) -> Error {
    let message = format!("a request to the hub has over {limit} {unit}; split it into several");
    Error::new(ErrorKind::TooLarge, message)
}

/// What follows the first value. The items of an array or map are values of their own.
fn skip_value(bytes: &[u8]) -> Option<&[u8]> {
    use Marker::*;

    let (&marker, rest) = bytes.split_first()?;
    let (length_bytes, fixed_bytes) = match Marker::from_u8(marker) {
        FixPos(_) | FixNeg(_) | FixArray(_) | FixMap(_) | Null | True | False | Reserved => (0, 0),
        FixStr(length) => (0, usize::from(length)),
        U8 | I8 => (0, 1),
        U16 | I16 | Array16 | Map16 | FixExt1 => (0, 2),
        U32 | I32 | F32 | Array32 | Map32 => (0, 4),
        U64 | I64 | F64 => (0, 8),
        FixExt2 => (0, 3),
        FixExt4 => (0, 5),
        FixExt8 => (0, 9),
        FixExt16 => (0, 17),
        Str8 | Bin8 => (1, 0),
        Str16 | Bin16 => (2, 0),
        Str32 | Bin32 => (4, 0),
        Ext8 => (1, 1),
        Ext16 => (2, 1),
        Ext32 => (4, 1),
    };
    let (length, rest) = rest.split_at_checked(length_bytes)?;
    let length = length.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
    rest.get(length..)?.get(fixed_bytes..)
}
