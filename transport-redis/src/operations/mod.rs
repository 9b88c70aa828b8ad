//! What a client does with an exchange, each as calls to scripts over a connection.

pub(crate) mod admin;
pub(crate) mod catalog;
pub(crate) mod consumer;
mod outcomes;
mod plan;
pub(crate) mod publishing;
pub(crate) mod topic_report;
mod trading;
