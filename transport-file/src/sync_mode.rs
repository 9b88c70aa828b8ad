//! What a commit survives.

use std::str::FromStr;

use dotroute_core::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

/// What a confirmed publish survives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SyncMode {
    /// A power cut: each commit waits for the disk.
    #[default]
    Full,
    /// The end of the process. A power cut can take the last commits, but damages nothing.
    Normal,
}

impl FromStr for SyncMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_ascii_lowercase().as_str() {
            "full" => Ok(Self::Full),
            "normal" => Ok(Self::Normal),
            _ => Err(Error::new(
                ErrorKind::InvalidInput,
                format!(
                    "sync cannot be {text:?}; choose full, which survives a power cut, or normal, \
                     which survives the process"
                ),
            )),
        }
    }
}
