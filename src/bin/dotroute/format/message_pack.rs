//! MessagePack as JSON, and JSON as MessagePack.

use anyhow::Result;
use dotroute::limits::NESTING;
use indexmap::IndexMap;
use serde::{Serialize, Serializer, ser::Error};
use serde_json::value::RawValue;

/// The most significant digits that a 64-bit float ever needs.
const FLOAT_DIGITS: usize = 17;

/// The nearest JSON, if `payload` is one value that has any. Binary data becomes an array, a number
/// as a key becomes text, and a float that is not finite becomes null.
pub(crate) fn to_json(mut payload: &[u8]) -> Option<String> {
    let mut json = Vec::new();
    let mut decoder = rmp_serde::Deserializer::new(&mut payload);
    decoder.set_max_depth(NESTING + 1);
    serde_transcode::transcode(&mut decoder, &mut serde_json::Serializer::new(&mut json)).ok()?;
    String::from_utf8(json).ok().filter(|_| payload.is_empty())
}

/// Keeps the order of keys, and refuses a number that would lose digits.
pub(crate) fn from_json(json: &str) -> Result<Vec<u8>> {
    Ok(rmp_serde::to_vec(&Exact { json: serde_json::from_str(json)?, depth: 0 })?)
}

/// Takes JSON apart one level at a time, because only so does a number's own text come to hand.
struct Exact<'a> {
    json: &'a RawValue,
    depth: usize,
}

impl Serialize for Exact<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let text = self.json.get();
        let inner = |json| Exact { json, depth: self.depth + 1 };
        match text.as_bytes().first() {
            Some(b'[' | b'{') if self.depth == NESTING => {
                Err(Error::custom(format!("the payload nests deeper than {NESTING} levels")))
            }
            Some(b'[') => to.collect_seq(parse::<Vec<_>, S>(text)?.into_iter().map(inner)),
            Some(b'{') => {
                let fields = parse::<IndexMap<String, _>, S>(text)?;
                to.collect_map(fields.into_iter().map(|(key, value)| (key, inner(value))))
            }
            Some(b'-' | b'0'..=b'9') => number(text, to),
            _ => parse::<serde_json::Value, S>(text)?.serialize(to),
        }
    }
}

fn parse<'a, T: serde::Deserialize<'a>, S: Serializer>(text: &'a str) -> Result<T, S::Error> {
    serde_json::from_str(text).map_err(Error::custom)
}

fn number<S: Serializer>(text: &str, to: S) -> Result<S::Ok, S::Error> {
    if let Ok(integer) = text.parse() {
        return to.serialize_u64(integer);
    }
    if let Ok(integer) = text.parse() {
        return to.serialize_i64(integer);
    }
    let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
    let digits = mantissa.replace(['-', '.'], "").trim_matches('0').len();
    let is_decimal = text.contains(['.', 'e', 'E']) && digits <= FLOAT_DIGITS;
    match text.parse::<f64>() {
        Ok(float) if is_decimal && float.is_finite() && (float != 0.0 || digits == 0) => {
            to.serialize_f64(float)
        }
        _ => Err(Error::custom(format!(
            "MessagePack cannot hold the number {text:.40} exactly; \
             write it as a string, or send the payload as JSON"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_comes_back_as_it_was_written() {
        let json = r#"{"z":[18446744073709551615,-9223372036854775808,0.1,1.0],"a":{"é":null}}"#;
        assert_eq!(to_json(&from_json(json).unwrap()).unwrap(), json);
    }

    #[test]
    fn a_number_that_would_change_is_refused() {
        for number in ["18446744073709551616", "0.1000000000000000000001", "1e999", "1e-999"] {
            let error = from_json(&format!("[{number}]")).unwrap_err().to_string();
            assert!(error.contains(number), "{error}");
        }
    }

    #[test]
    fn nesting_is_limited_both_ways() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(to_json(&from_json(&nested(NESTING)).unwrap()).unwrap(), nested(NESTING));
        assert!(from_json(&nested(10_000)).unwrap_err().to_string().contains("128"));
        assert_eq!(to_json(&[0x91; 100_000]), None);
    }

    #[test]
    fn what_is_not_one_value_has_no_json() {
        for payload in [&b""[..], b"garbage", b"\xdd\xff\xff\xff\xff", b"\xdb\xff\xff\xff\xff"] {
            assert_eq!(to_json(payload), None);
        }
    }
}
