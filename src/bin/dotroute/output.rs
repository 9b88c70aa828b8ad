//! Standard output, which carries the data.

use std::{fmt::Display, io};

use anyhow::{Result, anyhow};
use dotroute::Message;
use serde::Serialize;
use tokio::io::{AsyncWriteExt, Stdout};

use crate::{
    exit::Exit,
    format::{
        json_line::Written,
        message,
        text::{printable, printable_json},
    },
};

/// Lines gather here until they are flushed.
pub(crate) struct Output {
    json: bool,
    pending: String,
    stdout: Stdout,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, pending: String::new(), stdout: tokio::io::stdout() }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    pub(crate) fn line(&mut self, text: impl Display) {
        self.pending.push_str(&printable(&text.to_string()));
        self.pending.push('\n');
    }

    /// For text of several lines, in which all that came from outside is printable already.
    pub(crate) fn block(&mut self, text: &str) {
        self.pending.push_str(text.trim_end());
        self.pending.push('\n');
    }

    /// A [`block`](Self::block) after a blank line, unless it is empty or the first.
    pub(crate) fn section(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if !self.pending.is_empty() {
            self.pending.push('\n');
        }
        self.block(text);
    }

    pub(crate) fn object(&mut self, value: &impl Serialize) -> Result<()> {
        self.block(&printable_json(&serde_json::to_string(value)?));
        Ok(())
    }

    /// One answer, in the form that was asked for.
    pub(crate) fn answer(&mut self, text: impl Display, value: &impl Serialize) -> Result<()> {
        if self.json {
            return self.object(value);
        }
        self.line(text);
        Ok(())
    }

    /// One line, for people or for scripts.
    pub(crate) fn message(&mut self, message: &Message) -> Result<()> {
        if self.is_json() {
            return self.object(&Written::new(message, Some(message.deliveries())));
        }
        self.line(message::line(message));
        Ok(())
    }

    /// Returns once the operating system has every line. If cancelled, it writes none twice.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if pending.is_empty() {
            return Ok(());
        }
        self.stdout.write_all(pending.as_bytes()).await.map_err(explain)?;
        self.stdout.flush().await.map_err(explain)
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Exit::ClosedPipe.into(),
        _ => anyhow!("cannot write to standard output: {error}"),
    }
}
