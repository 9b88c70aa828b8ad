//! From a stream of JSON lines to batches of messages, on a thread of its own.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow};
use dotroute::{Envelope, limits};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;

use crate::format::{
    json_line::{self, Defaults, LONGEST},
    options::MessageOptions,
};

const BUFFER_BYTES: usize = 256 * 1024;

/// A line that is not blank, by its number, and what came of reading it.
pub(super) type Line = (u64, Result<(Envelope, MessageOptions)>);

/// The batches of `input`. An error is a failure to read, and is the last item.
pub(super) fn read(
    input: impl Read + Send + 'static,
    defaults: Defaults,
) -> mpsc::Receiver<Result<Vec<Line>>> {
    // One batch is read while another is published, and no more than that is held.
    let (batches, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input);
        let mut lines = Lines::new(text, defaults);
        while let Some(batch) = lines.next_batch().transpose() {
            let is_last = batch.is_err();
            if batches.blocking_send(batch).is_err() || is_last {
                break;
            }
        }
    });
    receiver
}

struct Lines<R> {
    input: BufReader<R>,
    defaults: Defaults,
    number: u64,
    line: Vec<u8>,
    /// Whether the rest of an over-long line is still to be passed over.
    in_long_line: bool,
}

impl<R: Read> Lines<R> {
    fn new(input: R, defaults: Defaults) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        Self { input, defaults, number: 0, line: Vec::new(), in_long_line: false }
    }

    /// A batch ends where the next line might have to be waited for, so a slow pipe delays nothing.
    fn next_batch(&mut self) -> Result<Option<Vec<Line>>> {
        let mut batch = Vec::new();
        while batch.is_empty()
            || (batch.len() < limits::BATCH_MESSAGES && self.input.buffer().contains(&b'\n'))
        {
            if !self.advance().context("cannot read the input")? {
                break;
            }
            batch.extend(self.parse().map(|message| (self.number, message)));
            if self.in_long_line {
                break;
            }
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    /// Reads the next line, as far as the limit, and says whether there was one.
    fn advance(&mut self) -> std::io::Result<bool> {
        if self.in_long_line {
            self.input.skip_until(b'\n')?;
        }
        self.number += 1;
        self.line.clear();
        let length =
            (&mut self.input).take(LONGEST as u64 + 1).read_until(b'\n', &mut self.line)?;
        self.in_long_line = length > LONGEST && !self.line.ends_with(b"\n");
        Ok(length > 0)
    }

    fn parse(&self) -> Option<Result<(Envelope, MessageOptions)>> {
        if self.in_long_line {
            let (line, payload) = (LONGEST >> 20, limits::PAYLOAD_BYTES >> 20);
            return Some(Err(anyhow!(
                "it is longer than {line} MiB; a line is one message, with up to {payload} MiB of payload"
            )));
        }
        let Ok(text) = str::from_utf8(&self.line) else {
            return Some(Err(anyhow!("it is not UTF-8; save the file in that encoding")));
        };
        // Files that were joined together have a byte-order mark at each seam.
        let text = text.trim_start_matches('\u{feff}').trim_end();
        (!text.is_empty()).then(|| json_line::read(text, &self.defaults))
    }
}
