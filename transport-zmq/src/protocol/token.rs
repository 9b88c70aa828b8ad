//! The secret that a hub may ask of its clients.

use dotroute_core::{Error, ErrorKind, Result};
use subtle::ConstantTimeEq;

/// The longest token. With it a hello is still well within its limit.
const TOKEN_BYTES: usize = 1024;

/// A token without the line break that it has when read from a file.
pub(crate) fn checked_token(token: &str) -> Result<String> {
    match token.trim() {
        token if (1..=TOKEN_BYTES).contains(&token.len()) => Ok(token.to_owned()),
        _ => Err(Error::new(
            ErrorKind::InvalidInput,
            format!("the token is empty or too long; give it 1 to {TOKEN_BYTES} bytes"),
        )),
    }
}

/// Refuses a client that has not `offered` the hub's `own` token, if it has one.
pub(crate) fn check_token(own: Option<&str>, offered: Option<&str>) -> Result<()> {
    let problem = match (own, offered) {
        (None, _) => return Ok(()),
        (Some(own), Some(offered)) if own.as_bytes().ct_eq(offered.as_bytes()).into() => {
            return Ok(());
        }
        (Some(_), Some(_)) => "the token is wrong; check it, and percent-encode it in the URL",
        (Some(_), None) => "the hub needs a token; add ?token= to the URL",
    };
    Err(Error::new(ErrorKind::Unauthorized, problem))
}
