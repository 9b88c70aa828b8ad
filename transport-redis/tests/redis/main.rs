//! The Redis transport against real servers. `cargo xtask integration redis` runs these.
#![cfg(unix)]

mod clock;
mod cluster;
mod conformance;
mod connecting;
mod crash;
mod dropping;
mod format;
mod handouts;
mod lanes;
mod limits;
mod load;
mod missing_keys;
mod model;
mod publishing;
mod recovery;
mod replicas;
mod rerouting;
mod sentinel;
mod shards;
mod site;
mod time;
mod tls;
mod traffic;

mod faults {
    dotroute_testkit::fault_scenarios! {
        #[ignore = "needs Redis: run `cargo xtask integration redis`"]
        server: dotroute_testkit::RedisServer::start(&[])?,
        connect: crate::site::connect,
    }
}
