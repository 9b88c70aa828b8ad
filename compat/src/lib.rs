//! What the compatibility tests and the writer of their fixtures share. `cargo xtask compat` runs
//! both, and `docs/testing.md` describes them.

pub mod api_listing;
mod peer;
pub mod request;

use std::path::PathBuf;

use anyhow::{Context, Result};
pub use peer::Peer;

/// The peer program, as built against the release.
pub fn release_peer() -> Result<PathBuf> {
    prepared("DOTROUTE_RELEASE_PEER")
}

fn prepared(variable: &str) -> Result<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    path.with_context(|| format!("{variable} is not set; run `cargo xtask compat`"))
}
