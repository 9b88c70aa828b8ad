//! `publish --jsonl`: batches in order, and an exact account of how far it came.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, bail};
use dotroute::{Bus, Envelope, ErrorKind, Topic};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::{
    Publish, explain,
    lines::{self, Line},
};
use crate::{
    format::{
        json_line::Defaults,
        options::MessageOptions,
        text::{counted, route_command},
    },
    output::Output,
    signals::Signals,
    terminal,
};

#[derive(Default, Serialize)]
struct Counts {
    published: u64,
    /// Of those published.
    unrouted: u64,
    /// Of those published: how many some queue had already.
    duplicates: u64,
    skipped: u64,
    /// The first line that was neither published nor skipped, if it stopped early.
    stopped_at_line: Option<u64>,
}

struct Bulk<'a> {
    options: &'a Publish,
    bus: &'a Bus,
    counts: Counts,
    first_unrouted: Option<Topic>,
    /// The last line that is dealt with.
    line: u64,
}

pub(super) async fn publish(
    options: &Publish,
    bus: &Bus,
    out: &mut Output,
    signals: &Signals,
) -> Result<()> {
    let path = options.topic_or_file.clone().map(PathBuf::from);
    // Opening a named pipe waits for its writer.
    let opening = tokio::task::spawn_blocking(|| open(path));
    let (input, bar) = signals.interrupt(async { opening.await? }).await?;
    let defaults = Defaults {
        content_type: options.content_type.clone(),
        headers: options.headers.iter().cloned().collect(),
        options: options.message.clone(),
    };
    let mut batches = lines::read(bar.wrap_read(input), defaults);
    let mut bulk = Bulk { options, bus, counts: Counts::default(), first_unrouted: None, line: 0 };
    let work = async {
        loop {
            let batch = tokio::select! {
                biased;
                () = signals.stop() => Some(Err(anyhow!("interrupted"))),
                batch = batches.recv() => batch,
            };
            match batch {
                Some(Ok(batch)) => bulk.take(batch).await?,
                Some(Err(cause)) => return Err(bulk.stop_at(bulk.line + 1, &cause)),
                None => return Ok(()),
            }
            bar.set_message(counted(bulk.counts.published, "message"));
        }
    };
    let result = tokio::select! {
        result = work => result,
        () = signals.stop_now() => bail!(
            "interrupted after line {}; later lines may have been published too", bulk.line
        ),
    };
    bar.finish_and_clear();
    bulk.report(out, result.is_ok())?;
    result
}

fn open(path: Option<PathBuf>) -> Result<(Box<dyn Read + Send>, ProgressBar)> {
    let (input, length): (Box<dyn Read + Send>, _) =
        match path.filter(|path| path.as_os_str() != "-") {
            Some(path) => {
                let file =
                    File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
                let length = file.metadata()?.len();
                (Box::new(file), length)
            }
            None if io::stdin().is_terminal() => {
                terminal::note("type one message a line, and end with Ctrl-D");
                return Ok((Box::new(io::stdin()), ProgressBar::hidden()));
            }
            None => (Box::new(io::stdin()), 0),
        };
    let template = match length {
        0 => "{spinner} {msg}, {bytes}",
        _ => "{wide_bar} {percent}%  {msg}, {eta} left",
    };
    let bar = terminal::PROGRESS.add(ProgressBar::new(length));
    let bar = bar.with_style(ProgressStyle::with_template(template)?);
    Ok((input, bar.with_finish(ProgressFinish::AndClear)))
}

impl Bulk<'_> {
    async fn take(&mut self, batch: Vec<Line>) -> Result<()> {
        let last = batch.last().map_or(self.line, |(line, _)| *line);
        let mut good = Vec::with_capacity(batch.len());
        for (line, message) in batch {
            match message {
                Ok(message) => good.push((line, message)),
                Err(cause) if self.options.skip_bad => self.skip(line, &cause),
                Err(cause) => {
                    self.send(&good).await?;
                    return Err(self.stop_at(line, &cause));
                }
            }
        }
        self.send(&good).await?;
        self.line = last;
        Ok(())
    }

    async fn send(&mut self, batch: &[(u64, (Envelope, MessageOptions))]) -> Result<()> {
        let messages =
            batch.iter().map(|(_, (message, options))| self.options.outgoing(message, options));
        let answers = self.bus.publish_all(messages).await;
        let mut failure = None;
        // Lines that travelled with the one that failed have each met a fate of their own.
        let mut published_after = Vec::new();
        for ((line, (message, _)), answer) in batch.iter().zip(answers) {
            match answer {
                Ok(receipt) => {
                    self.counts.published += 1;
                    self.counts.duplicates += u64::from(receipt.duplicates() > 0);
                    if receipt.queues() == 0 {
                        self.counts.unrouted += 1;
                        self.first_unrouted.get_or_insert_with(|| message.topic().clone());
                    }
                    published_after.extend(failure.is_some().then_some(*line));
                }
                Err(_) if failure.is_some() => {}
                Err(error) if error.kind() == ErrorKind::Unrouted && self.options.skip_bad => {
                    self.skip(*line, &error.into());
                }
                Err(error) => failure = Some((self.stop_at(*line, &explain(&error)), error)),
            }
            self.line = *line;
        }
        let Some((report, error)) = failure else {
            return Ok(());
        };
        if !published_after.is_empty() {
            let lines = ranges(&published_after);
            terminal::warn(format_args!("these later lines were published too: {lines}"));
        }
        if error.may_be_stored() && self.counts.stopped_at_line != Some(self.line) {
            let last = self.line;
            terminal::warn(format_args!("lines up to {last} were sent, and may be in some queues"));
        }
        Err(report)
    }

    fn skip(&mut self, line: u64, cause: &anyhow::Error) {
        self.counts.skipped += 1;
        terminal::warn(format_args!("skipped line {line}: {cause:#}"));
    }

    fn stop_at(&mut self, line: u64, cause: &anyhow::Error) -> anyhow::Error {
        self.counts.stopped_at_line = Some(line);
        let published = counted(self.counts.published, "message");
        anyhow!("line {line}: {cause:#}. Published {published} before it")
    }

    fn report(&self, out: &mut Output, is_complete: bool) -> Result<()> {
        let Counts { published, unrouted, duplicates, skipped, .. } = self.counts;
        if let Some(topic) = &self.first_unrouted {
            terminal::warn(format_args!(
                "no queue is bound for {} of them; for the first, see `{}`",
                unrouted,
                route_command(topic)
            ));
        }
        let mut summary = format!("published {}", counted(published, "message"));
        if duplicates > 0 {
            summary += &format!(", {} among them", counted(duplicates, "duplicate"));
        }
        if skipped > 0 {
            summary += &format!(", skipped {}", counted(skipped, "bad line"));
        }
        if is_complete || out.is_json() {
            out.answer(summary, &self.counts)?;
        }
        Ok(())
    }
}

/// `3-5, 9`
fn ranges(lines: &[u64]) -> String {
    let range = |run: &[u64]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u64::to_string).collect(),
    };
    lines.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(", ")
}
