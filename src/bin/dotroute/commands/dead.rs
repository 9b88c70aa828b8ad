//! `dotroute dead`

use std::{collections::BTreeSet, num::NonZeroUsize};

use anyhow::{Result, ensure};
use dotroute::{Bus, DeadLetter, DeadLetters, QueueName};
use serde::Serialize;
use serde_json::json;

use super::find_queue;
use crate::{
    format::{
        json_line::Written,
        message,
        table::Table,
        text::{self, counted},
    },
    output::Output,
    terminal::{self, Consent},
};

/// Small, because each may have the largest payload.
const PAGE: usize = 64;
/// How many a table shows unless told otherwise.
const TABLE_ROWS: usize = 50;
const PAYLOAD_COLUMN: usize = 48;

/// List, redrive or purge the dead letters of a queue
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  dotroute dead list payments
  dotroute dead redrive payments --id 3 --id 4
  dotroute dead purge payments --yes")]
pub(crate) enum Dead {
    /// Show dead letters with their reasons, oldest first
    #[command(after_help = "\
Examples:
  dotroute dead list payments
  dotroute dead list payments --json > dead.jsonl

The table shows 50 unless --limit is given. JSON has them all, with whole payloads.")]
    List(Selection),
    /// Put dead letters back at the tail of their queue, and of no other
    #[command(after_help = "\
Examples:
  dotroute dead redrive payments --limit 1
  dotroute dead redrive payments")]
    Redrive(Selection),
    /// Discard dead letters
    #[command(after_help = "\
Example:
  dotroute dead purge payments --id 3 --yes")]
    Purge {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// The queue's name
    queue: QueueName,
    /// Only this dead letter, by the number that `dead list` shows. May be repeated
    #[arg(long = "id", value_name = "ID", value_delimiter = ',')]
    ids: Vec<u64>,
    /// Only the oldest so many
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<NonZeroUsize>,
}

#[derive(Serialize)]
struct LetterJson<'a> {
    dead_id: u64,
    reason: &'a str,
    attempts: u32,
    dead_time: String,
    #[serde(flatten)]
    message: Written<'a>,
}

impl Dead {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        match self {
            Self::List(selection) if out.is_json() => selection.write(bus, out).await,
            Self::List(selection) => selection.tabulate(bus, out).await,
            Self::Redrive(selection) => selection.redrive(bus, out).await,
            Self::Purge { selection, consent } => selection.purge(bus, out, consent).await,
        }
    }
}

impl Selection {
    /// Visits the selected dead letters, a page at a time.
    async fn walk(
        &self,
        letters: &DeadLetters,
        mut visit: impl AsyncFnMut(Vec<DeadLetter>) -> Result<()>,
    ) -> Result<()> {
        let mut left = self.limit.map_or(usize::MAX, NonZeroUsize::get);
        for id in BTreeSet::from_iter(&self.ids).into_iter().take(left) {
            let page = letters.list_after(id.saturating_sub(1), 1).await?;
            let is_there = page.first().is_some_and(|letter| letter.id == *id);
            ensure!(
                is_there,
                "{} has no dead letter {id}; `dead list` shows their ids",
                self.queue
            );
            visit(page).await?;
        }
        let mut after = 0;
        while self.ids.is_empty() && left > 0 {
            let page = letters.list_after(after, left.min(PAGE)).await?;
            let Some(last) = page.last() else { break };
            (after, left) = (last.id, left.saturating_sub(page.len()));
            visit(page).await?;
        }
        Ok(())
    }

    /// The ids that are selected, or `None` for all, and how many that is.
    async fn resolve(&self, bus: &Bus) -> Result<(Option<Vec<u64>>, u64)> {
        if self.ids.is_empty() && self.limit.is_none() {
            return Ok((None, find_queue(bus, &self.queue).await?.dead));
        }
        let mut ids = Vec::new();
        self.walk(&bus.dead_letters(&self.queue), async |page| {
            ids.extend(page.iter().map(|letter| letter.id));
            Ok(())
        })
        .await?;
        let count = ids.len() as u64;
        Ok((Some(ids), count))
    }

    async fn write(self, bus: &Bus, out: &mut Output) -> Result<()> {
        self.walk(&bus.dead_letters(&self.queue), async |page| {
            for letter in &page {
                out.object(&LetterJson {
                    dead_id: letter.id,
                    reason: &letter.failure.reason,
                    attempts: letter.failure.attempts,
                    dead_time: text::time(letter.time()),
                    message: Written::new(&letter.message, None),
                })?;
            }
            out.flush().await
        })
        .await
    }

    async fn tabulate(mut self, bus: &Bus, out: &mut Output) -> Result<()> {
        let total = find_queue(bus, &self.queue).await?.dead;
        if self.ids.is_empty() {
            self.limit = self.limit.or(NonZeroUsize::new(TABLE_ROWS));
        }
        let mut table = Table::new(&[">ID", ">AGE", ">ATTEMPTS", "TOPIC", "PAYLOAD", "REASON"]);
        let mut shown = 0;
        self.walk(&bus.dead_letters(&self.queue), async |page| {
            for letter in &page {
                let age = text::age(letter.time().elapsed().unwrap_or_default());
                let mut payload = message::payload(&letter.message);
                if let Some((end, _)) = payload.char_indices().nth(PAYLOAD_COLUMN) {
                    payload.replace_range(end.., "…");
                }
                let (topic, why) = (letter.message.topic(), &letter.failure);
                table.row(&[
                    &letter.id,
                    &age,
                    &why.attempts,
                    topic,
                    &payload,
                    &dotroute::diagnosis::error_line(&why.reason),
                ]);
                shown += 1;
            }
            Ok(())
        })
        .await?;
        if shown == 0 {
            terminal::note(format_args!("{} has no dead letters", self.queue));
            return Ok(());
        }
        out.block(&table.render());
        out.flush().await?;
        if shown < total && self.ids.is_empty() {
            terminal::note(format_args!("these are {shown} of {total}; --limit shows more"));
        }
        Ok(())
    }

    async fn redrive(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let (queue, letters) = (&self.queue, bus.dead_letters(&self.queue));
        let (ids, wanted) = self.resolve(bus).await?;
        let redriven = match ids {
            Some(ids) => letters.redrive(ids).await?,
            None => letters.redrive_all().await?,
        };
        out.answer(
            format_args!("redrove {} to {queue}", counted(redriven, "dead letter")),
            &json!({ "queue": queue, "redriven": redriven }),
        )?;
        ensure!(
            redriven >= wanted,
            "{queue} had no room for the other {}; redrive again when it has drained",
            wanted - redriven
        );
        Ok(())
    }

    async fn purge(self, bus: &Bus, out: &mut Output, consent: Consent) -> Result<()> {
        let (queue, letters) = (&self.queue, bus.dead_letters(&self.queue));
        let (ids, wanted) = self.resolve(bus).await?;
        consent.to(format!("discard {} of {queue}", counted(wanted, "dead letter"))).await?;
        let purged = match ids {
            Some(ids) => letters.purge(ids).await?,
            None => letters.purge_all().await?,
        };
        out.answer(
            format_args!("purged {} from {queue}", counted(purged, "dead letter")),
            &json!({ "queue": queue, "purged": purged }),
        )
    }
}
