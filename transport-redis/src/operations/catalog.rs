//! A client's copy of the exchange's bindings, kept up by fetching only what changed.

use dotroute_core::{QueueName, Result, exchange::Router};

use crate::{connection::Connection, format::spec, lua};

/// Where a queue stands among the targets of the plan being made, if it is one. It is checked
/// against that plan, and so never needs clearing.
pub(crate) type Place = usize;

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) router: Router<Place>,
    /// Every change up to this revision is in the router.
    pub(crate) revision: u64,
    /// The revision when the router was last empty. Earlier deletions cannot concern it.
    empty_at: u64,
}

impl Catalog {
    /// Takes in every change that was made before this call.
    pub(crate) async fn refresh(&mut self, connection: &Connection) -> Result<()> {
        loop {
            let (latest, horizon, go_on_from, changes): (u64, u64, u64, Vec<(String, String)>) =
                connection.call(&lua::CHANGED_SPECS).arg(self.revision).run().await?;
            if self.revision == 0 {
                *self = Self { empty_at: latest, ..Self::default() };
            } else if self.revision.max(self.empty_at) < horizon {
                *self = Self::default();
                continue;
            }
            for (name, text) in changes {
                let name = QueueName::new(&name)?;
                match spec::read(&name, &text)? {
                    Some(spec) => _ = self.router.set(&name, spec, Place::default),
                    None => _ = self.router.remove(&name),
                }
            }
            if go_on_from == 0 {
                self.revision = latest;
                return Ok(());
            }
            self.revision = go_on_from;
        }
    }
}
