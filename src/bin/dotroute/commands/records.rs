//! `dotroute records`

use anyhow::Result;
use dotroute::Bus;
use serde_json::json;

use crate::{output::Output, terminal};

/// Show the records that the exchange's clients share, such as AMQP exchanges
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute records amqp.exchange.")]
pub(crate) struct Records {
    /// Only those whose key begins with this
    prefix: Option<String>,
}

impl Records {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let (mut records, prefix) = (bus.records().await?, self.prefix.unwrap_or_default());
        records.retain(|key, _| key.starts_with(&prefix));
        if records.is_empty() {
            terminal::note(format_args!("no record was found"));
        }
        records.iter().try_for_each(|(key, value)| {
            out.answer(format_args!("{key}  {value}"), &json!({ "key": key, "value": value }))
        })
    }
}
