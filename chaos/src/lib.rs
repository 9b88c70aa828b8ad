//! The fault run, which `docs/testing.md` describes, and the checker that judges it.
//!
//! [`supervise`] starts servers, and copies of the program as publishers, consumers and the hub.
//! They carry the [`workload`] while it works through a seeded [`schedule`] of faults. Every process
//! writes a [`history`], and the [`checker`] makes a [`summary`] from those alone. So it can judge
//! any run that carries the same workload, whether or not that has real processes.

#![cfg_attr(not(feature = "processes"), allow(dead_code))]

pub mod checker;
pub mod history;
#[cfg(feature = "processes")]
mod recorder;
#[cfg(feature = "processes")]
mod roles;
pub mod schedule;
pub mod summary;
#[cfg(feature = "processes")]
mod supervisor;
pub mod timed;
pub mod workload;

#[cfg(feature = "processes")]
pub use self::{roles::ChildArguments, supervisor::supervise};
