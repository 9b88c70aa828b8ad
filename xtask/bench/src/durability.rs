//! What a confirmed publish survives.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Durability {
    Process,
    PowerCut,
}

impl Durability {
    /// The setting of dotroute and of SQLite.
    pub(crate) fn sync(self) -> &'static str {
        match self {
            Self::Process => "normal",
            Self::PowerCut => "full",
        }
    }
}
