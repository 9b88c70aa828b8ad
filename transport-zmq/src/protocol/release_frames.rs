//! The frames of protocol 1 as the release encoded them. Each must decode, and encode to the same
//! bytes, so a key that was added since has to be left out while it is unset.

use anyhow::{Context, Result, bail};

use super::{decode_hello, decode_reply, decode_request, encode};

const FRAMES: &str = include_str!("../../tests/protocol-1-frames.txt");

#[test]
fn each_decodes_and_encodes_to_the_same_bytes() -> Result<()> {
    let lines: Vec<_> = FRAMES.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(lines.len(), 52);
    for line in lines {
        let [kind, name, hex] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("this is not KIND NAME HEX: {line}");
        };
        let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16));
        let frame = bytes.collect::<Result<Vec<_>, _>>()?;
        let again = reencode(kind, &frame).with_context(|| format!("the {kind} {name}"))?;
        let [again, frame] = [again, frame].map(|bytes| bytes.escape_ascii().to_string());
        assert_eq!(again, frame, "the {kind} {name} has changed");
    }
    Ok(())
}

fn reencode(kind: &str, frame: &[u8]) -> Result<Vec<u8>> {
    let mut again = Vec::new();
    match kind {
        "hello" => encode(&decode_hello(frame)?, &mut again)?,
        "request" => encode(&decode_request(frame)?, &mut again)?,
        "reply" => encode(&decode_reply(frame)?, &mut again)?,
        _ => bail!("there is no such kind of frame"),
    }
    Ok(again)
}
