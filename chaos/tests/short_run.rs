//! A quarter of a minute of faults on each single server. The tests run side by side.

#![cfg(target_os = "linux")]

use std::process::Command;

/// Its first rounds kill and freeze clients, lose replies, make the clock jump and wipe the server.
const SEED: &str = "176021";

fn passes(setup: &str) {
    let status = Command::new(env!("CARGO_BIN_EXE_dotroute-chaos"))
        .args(["--setup", setup, "--seed", SEED, "--minutes", "0.25"])
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the fault run failed on {setup}");
}

#[test]
#[ignore = "needs a Redis server"]
fn redis_keeps_its_promises() {
    passes("redis");
}

#[test]
#[ignore = "takes twenty seconds"]
fn the_hub_keeps_its_promises() {
    passes("hub");
}

#[test]
#[ignore = "takes twenty seconds"]
fn the_durable_hub_keeps_its_promises() {
    passes("durable-hub");
}
