//! What comes of one measurement.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Metric {
    DeliveriesPerSecond,
    Nanoseconds,
    P50Nanoseconds,
    P99Nanoseconds,
    /// These three are nanoseconds a message.
    Scheduling,
    Cancelling,
    FallingDue,
    /// So are these three, of processor time.
    BusiestServer,
    AllServers,
    Client,
    /// The nanoseconds a second that one server spends on it.
    IdleClient,
    /// Of one server among all.
    LeastMemoryShare,
    GreatestMemoryShare,
    LeastScriptShare,
    GreatestScriptShare,
    Bytes,
    BytesWithConnections,
    Instructions,
}

pub(crate) type Reading = BTreeMap<Metric, f64>;
