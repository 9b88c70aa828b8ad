//! A message's payload and headers, as arguments or standard input give them.

use std::{
    ffi::OsStr,
    io::{IsTerminal, stdin},
};

use anyhow::{Context, Result, ensure};
use dotroute::{ContentType, limits::PAYLOAD_BYTES};
use serde_json::value::RawValue;
use tokio::io::AsyncReadExt;

use crate::{format::message_pack, terminal};

pub(crate) fn header(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write it like source=shop")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// The argument, or else standard input, with the type that is `stated` or that fits it.
pub(crate) async fn read(
    argument: Option<&OsStr>,
    stated: Option<ContentType>,
) -> Result<(ContentType, Vec<u8>)> {
    let payload = match argument {
        Some(argument) => argument.as_encoded_bytes().to_vec(),
        None => read_input().await?,
    };
    let text = payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&payload);
    // A lone digit from a pipe is the only input that is both JSON and MessagePack.
    let is_message_pack = argument.is_none() && payload.len() == 1;
    Ok(match (stated, serde_json::from_slice::<&RawValue>(text)) {
        (None, Ok(_)) => (ContentType::JSON, text.to_vec()),
        (None, Err(error)) => {
            if matches!(text.trim_ascii_start().first(), Some(b'{' | b'[')) {
                terminal::warn(format_args!("sending bytes, because it is not JSON: {error}"));
            }
            (ContentType::BYTES, payload)
        }
        (Some(stated), Ok(_)) if stated.is_json() => (stated, text.to_vec()),
        (Some(stated), Ok(json)) if stated.is_message_pack() && !is_message_pack => {
            (stated, message_pack::from_json(json.get())?)
        }
        (Some(stated), _) => (stated, payload),
    })
}

async fn read_input() -> Result<Vec<u8>> {
    if stdin().is_terminal() {
        terminal::note("type the payload, and end it with Ctrl-D");
    }
    let mut payload = Vec::new();
    let mut input = tokio::io::stdin().take(PAYLOAD_BYTES as u64 + 1);
    input.read_to_end(&mut payload).await.context("cannot read standard input")?;
    ensure!(
        payload.len() <= PAYLOAD_BYTES,
        "the payload is over the limit of {PAYLOAD_BYTES} bytes; \
         store large data elsewhere and publish a reference to it"
    );
    Ok(payload)
}
