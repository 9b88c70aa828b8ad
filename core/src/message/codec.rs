//! Values to payloads and back.

use std::any::type_name;

use bytes::Bytes;
use rmp_serde::decode::Error as DecodeError;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use smallvec::SmallVec;

use super::ContentType;
use crate::{Error, ErrorKind, Result, limits};

/// Something to publish.
///
/// | argument | sent as |
/// | --- | --- |
/// | `&value`, for any `Serialize` type | MessagePack with field names |
/// | [`Json`]`(&value)` | JSON |
/// | [`Bytes`], `Vec<u8>` | those bytes |
/// | `(`[`ContentType`]`, Bytes)` | those bytes, with that content type |
pub trait IntoPayload {
    /// Encodes the value.
    fn into_payload(self) -> Result<(ContentType, Bytes)>;
}

/// Something to receive: any type that serde can deserialize, or [`Raw`].
pub trait FromPayload: Sized {
    /// Decodes a payload. A failure makes the message a dead letter.
    fn from_payload(content_type: &ContentType, payload: &Bytes) -> Result<Self>;
}

/// Publishes a value as JSON instead of MessagePack. Subscribers read either.
#[derive(Clone, Copy, Debug)]
pub struct Json<T>(pub T);

/// The body of a message that was not decoded. Read its [`payload`](super::Envelope::payload),
/// or [`decode`](super::Envelope::decode) it once the topic has told you the type.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Raw;

impl<T: Serialize + ?Sized> IntoPayload for &T {
    fn into_payload(self) -> Result<(ContentType, Bytes)> {
        // Most values fit on the stack, and then cost one allocation of exactly their size.
        let mut bytes = SmallVec::<[u8; 512]>::new();
        // Human-readable mode writes a UUID or an address as text, which any language can read.
        let mut encoder =
            rmp_serde::Serializer::new(&mut bytes).with_struct_map().with_human_readable();
        self.serialize(&mut encoder)
            .map_err(|cause| unencodable::<T>("MessagePack", cause.into()))?;
        let bytes = if bytes.spilled() { bytes.into_boxed_slice() } else { bytes[..].into() };
        Ok((ContentType::MESSAGE_PACK, bytes.into()))
    }
}

impl<T: Serialize> IntoPayload for Json<T> {
    fn into_payload(self) -> Result<(ContentType, Bytes)> {
        let bytes =
            serde_json::to_vec(&self.0).map_err(|cause| unencodable::<T>("JSON", cause.into()))?;
        Ok((ContentType::JSON, bytes.into_boxed_slice().into()))
    }
}

impl IntoPayload for Bytes {
    fn into_payload(self) -> Result<(ContentType, Bytes)> {
        Ok((ContentType::BYTES, self))
    }
}

impl IntoPayload for Vec<u8> {
    fn into_payload(self) -> Result<(ContentType, Bytes)> {
        Bytes::from(self).into_payload()
    }
}

impl IntoPayload for (ContentType, Bytes) {
    fn into_payload(self) -> Result<(ContentType, Bytes)> {
        Ok(self)
    }
}

impl FromPayload for Raw {
    #[inline]
    fn from_payload(_: &ContentType, _: &Bytes) -> Result<Self> {
        Ok(Self)
    }
}

impl<T: DeserializeOwned> FromPayload for T {
    fn from_payload(content_type: &ContentType, payload: &Bytes) -> Result<Self> {
        let decoded = if content_type.is_message_pack() {
            from_message_pack(payload)
        } else if content_type.is_json() {
            serde_json::from_slice(payload).map_err(Cause::from)
        } else {
            Err("only MessagePack and JSON are decoded; receive it as `Message<Raw>`".into())
        };
        decoded.map_err(|cause| {
            let target = type_name::<T>();
            let message =
                format!("cannot decode the {content_type:?} payload as {target}: {cause}");
            Error::new(ErrorKind::Codec, message).with_source(cause)
        })
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

fn unencodable<T: ?Sized>(format: &str, cause: Cause) -> Error {
    let message = format!("cannot encode {} as {format}: {cause}", type_name::<T>());
    Error::new(ErrorKind::Codec, message).with_source(cause)
}

fn from_message_pack<T: DeserializeOwned>(payload: &[u8]) -> Result<T, Cause> {
    check_nesting(payload)?;
    let mut decoder = rmp_serde::Deserializer::from_read_ref(payload).with_human_readable();
    let value = T::deserialize(&mut decoder)?;
    // The decoder does not tell its position, so this asks it for one more plain value.
    match <()>::deserialize(&mut decoder) {
        Err(DecodeError::InvalidMarkerRead(_)) => Ok(value),
        _ => Err("more bytes follow the value".into()),
    }
}

/// rmp-serde's own depth limit does not count enums, so a recursive one could overflow the stack.
/// A pass that ignores the types counts every level.
fn check_nesting(payload: &[u8]) -> Result<(), String> {
    let opens_a_level = |byte: &&u8| matches!(byte, 0x80..=0x9f | 0xdc..=0xdf);
    if payload.len() <= limits::NESTING
        || payload.iter().filter(opens_a_level).count() <= limits::NESTING
    {
        return Ok(());
    }
    let mut decoder = rmp_serde::Deserializer::from_read_ref(payload);
    decoder.set_max_depth(limits::NESTING + 1);
    match IgnoredAny::deserialize(&mut decoder) {
        Ok(_) => Ok(()),
        Err(DecodeError::DepthLimitExceeded) => {
            Err(format!("it nests deeper than {} levels", limits::NESTING))
        }
        Err(cause) => Err(cause.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    enum Chain {
        #[serde(rename = "n")]
        Next(#[expect(dead_code)] Box<Chain>),
        #[serde(rename = "e")]
        End,
    }

    fn decode<T: FromPayload>(content_type: &str, payload: &[u8]) -> Result<T> {
        T::from_payload(&ContentType::new(content_type).unwrap(), &Bytes::copy_from_slice(payload))
    }

    #[test]
    fn nesting_is_limited_even_through_enums() {
        let chain = |depth| [b"\x81\xa1n".repeat(depth), b"\xa1e".to_vec()].concat();
        decode::<Chain>("application/msgpack", &chain(128)).unwrap();
        for depth in [129, 1_000_000] {
            let error = decode::<Chain>("application/msgpack", &chain(depth)).unwrap_err();
            assert!(error.to_string().contains("deeper than 128"), "{error}");
        }
    }

    #[test]
    fn many_shallow_containers_are_not_nesting() {
        let wide = vec![vec![1_u8]; 1_000];
        let (content_type, payload) = (&wide).into_payload().unwrap();
        assert_eq!(Vec::<Vec<u8>>::from_payload(&content_type, &payload).unwrap(), wide);
    }

    fn sent_as<T: FromPayload>(body: impl IntoPayload) -> Result<T> {
        body.into_payload().and_then(|(content_type, bytes)| T::from_payload(&content_type, &bytes))
    }

    #[test]
    fn a_float_keeps_its_bits_in_json() {
        for float in (1..2_000).map(|n| 1.0 / f64::from(n)) {
            assert_eq!(sent_as::<f64>(Json(float)).unwrap().to_bits(), float.to_bits());
        }
    }

    /// The guide lists these. If one fails, the library has mended it.
    #[test]
    fn what_the_libraries_change_on_the_way() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        enum Colour {
            Red,
            Green,
        }
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Unit;
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        #[serde(untagged)]
        enum Untagged {
            Unit(Unit),
            List(Vec<u8>),
        }
        #[derive(Debug, Serialize, Deserialize)]
        #[serde(tag = "type")]
        enum Tagged {
            Large { number: u128 },
        }

        assert_eq!(sent_as::<Option<f64>>(Json(Some(f64::INFINITY))).unwrap(), None);
        assert_eq!(sent_as::<u128>(&-5).unwrap(), u128::MAX - 4);
        assert_eq!(sent_as::<Colour>(&1).unwrap(), Colour::Green);
        assert_eq!(sent_as::<Untagged>(&Untagged::Unit(Unit)).unwrap(), Untagged::List(Vec::new()));
        assert!(sent_as::<Tagged>(&Tagged::Large { number: 1 }).is_err());
    }

    #[test]
    fn text_that_starts_like_a_number_is_not_one() {
        let error = decode::<u32>("application/msgpack", b"garbage").unwrap_err();
        assert!(error.to_string().contains("more bytes follow"), "{error}");
    }

    #[test]
    fn content_types_are_read_as_people_spell_them() {
        for json in ["application/JSON", "application/json; charset=utf-8", "application/ld+json"] {
            assert_eq!(decode::<u8>(json, b"7").unwrap(), 7);
        }
        for message_pack in ["application/x-msgpack", "application/vnd.msgpack"] {
            assert_eq!(decode::<u8>(message_pack, &[7]).unwrap(), 7);
        }
        let error = decode::<u8>("text/plain", b"7").unwrap_err();
        assert!(error.to_string().contains("text/plain"), "{error}");
    }
}
