//! What it takes to break a network transport of dotroute on purpose, and the scenarios that say how
//! it must recover. It is for dotroute's own tests, on Unix, and may change in any release.
//!
//! | part | what it does |
//! | --- | --- |
//! | [`fault_scenarios!`] | gives a transport one named test per [scenario](scenarios) |
//! | [`Server`] | what the scenarios need of the server under test |
//! | [`RedisServer`] | a throwaway Redis or Valkey, which is a `Server` |
//! | [`RedisSentinel`], [`RedisCluster`] | throwaway set-ups of several servers, to fail over or move a slot in |
//! | [`RedisTls`] | a private authority, and throwaway servers that take only its clients |
//! | [`RabbitMq`] | a throwaway RabbitMQ, to compare the gateway with |
//! | [`Proxy`] | cuts, refuses, silences or slows loopback connections, or loses their replies |
//! | [`Process`] | a child process to kill, freeze and thaw, which never outlives its handle |
//! | [`eventually`] | waits for a condition, and fails by naming it |
//!
//! # Running the scenarios
//!
//! Add `dotroute-testkit = { path = "../testkit" }` to the transport's dev-dependencies, and call
//! [`fault_scenarios!`] in any module of a test binary. It takes a `server`, and a `connect` function
//! from a URL to a `Bus`. `transport-redis/tests/redis/main.rs` is an example.
//!
//! Each test has a runtime and a server of its own. A scenario that kills or freezes a consumer runs
//! it in a copy of the test binary, so there is no other program to build.

pub mod launching;
mod process;
mod proxy;
mod rabbitmq;
mod redis_cluster;
mod redis_node;
mod redis_sentinel;
mod redis_server;
mod redis_tls;
pub mod scenarios;
mod server;
mod waiting;

pub use dotroute_core::transport::async_trait;
pub use process::Process;
pub use proxy::{IsAcross, Proxy};
pub use rabbitmq::RabbitMq;
pub use redis_cluster::{RedisCluster, SlotMove};
pub use redis_node::{Front, RedisNode, call_redis};
pub use redis_sentinel::RedisSentinel;
pub use redis_server::RedisServer;
pub use redis_tls::RedisTls;
pub use server::Server;
pub use waiting::{eventually, in_time};
