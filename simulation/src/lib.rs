//! Runs core's real state machines under faults, with no socket, thread or real clock.
//!
//! Several clients and a hub carry the fault run's workload over a network that delays, cuts and
//! loses replies, while clients are killed or frozen and the hub restarts or loses its state. The fault run's
//! checker judges what they wrote down. Some runs also use time, which a ledger judges. All of a run
//! follows from its seed.

mod auditor;
mod client;
mod disk;
mod faults;
mod hub;
mod network;
mod plan;
mod queues;
mod run;
mod temporary;
mod timed;
mod world;

pub use run::simulate;
