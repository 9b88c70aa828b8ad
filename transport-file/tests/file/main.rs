//! The file transport, on real directories and in processes that are killed.

#![allow(clippy::unwrap_used, reason = "clippy allows it only directly inside a #[test]")]

mod conformance;
#[cfg(target_os = "linux")]
mod disks;
#[cfg(unix)]
mod kills;
mod refusing;
mod site;
mod size;
mod surviving;
