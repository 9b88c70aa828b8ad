//! The metrics and the dashboard, over HTTP and in headless Chromium.

#![cfg(all(test, unix))]

mod alerts;
mod browser;
mod metrics;
mod on_call;
mod page;
mod server;
mod site;
mod tapped;
