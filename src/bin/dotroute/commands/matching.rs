//! `dotroute match`

use anyhow::{Result, ensure};
use dotroute::{Pattern, Topic};
use serde_json::json;

use crate::{exit::Exit, output::Output};

/// Print the patterns that match a topic, or exit with 1 if none does. Needs no bus
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute match order.created.eu.de 'order.*' 'order.#' '#.de'")]
pub(crate) struct Match {
    /// Words between dots
    topic: Topic,
    /// The word * matches one word, and # zero or more
    #[arg(required = true, value_name = "PATTERN")]
    patterns: Vec<Pattern>,
}

impl Match {
    pub(super) fn run(mut self, out: &mut Output) -> Result<()> {
        self.patterns.retain(|pattern| pattern.matches(&self.topic));
        if out.is_json() {
            out.object(&json!({ "topic": self.topic, "matches": self.patterns }))?;
        } else {
            self.patterns.iter().for_each(|pattern| out.line(pattern));
        }
        ensure!(!self.patterns.is_empty(), Exit::No);
        Ok(())
    }
}
