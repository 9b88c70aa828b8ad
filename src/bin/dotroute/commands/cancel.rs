//! `dotroute cancel`

use anyhow::Result;
use dotroute::{Bus, MessageId};
use serde_json::json;

use crate::{format::text::counted, output::Output, terminal};

/// Remove the scheduled copies of a message from every queue
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute cancel cart-7

A copy that has fallen due is delivered. `dotroute peek QUEUE --scheduled` shows the ids.
A recurring message goes by its name, which is its id up to the @. Stop its replicas first,
or they publish the tick again when it is due.")]
pub(crate) struct Cancel {
    /// The message's id, or the name of a recurring message
    #[arg(value_parser = MessageId::new)]
    id: MessageId,
}

impl Cancel {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let cancelled = bus.cancel(self.id.to_string()).await?;
        if cancelled == 0 {
            terminal::note(format_args!(
                "nothing is scheduled as {:?}; it may be due already, and a tick goes by the name before its @",
                self.id
            ));
        }
        out.answer(
            format_args!("cancelled {}", counted(cancelled, "scheduled message")),
            &json!({ "id": self.id, "cancelled": cancelled }),
        )
    }
}
