//! TLS, with a private authority and client certificates.

use std::fs;

use anyhow::Result;
use dotroute_redis::ErrorKind::{Disconnected, InvalidInput, Unauthorized};
use dotroute_testkit::{RedisSentinel, RedisTls, in_time};

use crate::{
    conformance::run_scenarios,
    connecting::{assert_refused, exercise},
    site::connect,
};

#[test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
fn the_conformance_suite_passes() -> Result<()> {
    let tls = RedisTls::issue()?;
    let server = tls.server(&[])?;
    run_scenarios(&format!("rediss://{}?{}", server.address(), tls.options()), Some(2))
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn sentinels_and_clusters_are_reached() -> Result<()> {
    let tls = RedisTls::issue()?;
    let (name, options) = (RedisSentinel::MASTER_NAME, tls.options());
    let master = tls.server(&["--requirepass", "data"])?;
    let sentinel = tls.sentinel(&master, "watch")?;
    let url = format!("rediss+sentinel://:data@{}/{name}/2?{options}", sentinel.address());
    assert_refused(&url, Unauthorized, "sentinel_pass").await?;
    exercise(&format!("{url}&sentinel_pass=watch")).await?;

    let node = tls.cluster()?;
    exercise(&format!("rediss+cluster://{}?{options}", node.address())).await
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_failed_handshake_names_its_cause() -> Result<()> {
    let (tls, stranger) = (RedisTls::issue()?, RedisTls::issue()?);
    let server = tls.server(&[])?;
    let good = format!("rediss://{}?{}", server.address(), tls.options());
    let with = |ours: &str, other: std::path::PathBuf| {
        good.replace(&*tls.file(ours).to_string_lossy(), &other.to_string_lossy())
    };
    fs::write(tls.file("empty"), "")?;
    for (url, kind, cause) in [
        (format!("rediss://{}", server.address()), Unauthorized, "set `ca`"),
        (with("ca.pem", stranger.file("ca.pem")), Unauthorized, "set `ca`"),
        (good.replace("127.0.0.1", "localhost"), Unauthorized, "not valid for name"),
        (with("ca.pem", tls.file("absent")), InvalidInput, "cannot read the file that `ca`"),
        (with("ca.pem", tls.file("empty")), InvalidInput, "no CERTIFICATE"),
        (with("client.key", tls.file("client.pem")), InvalidInput, "no PRIVATE KEY"),
        (with("client.key", tls.file("server.key")), InvalidInput, "must belong to `cert`"),
        (format!("redis://{}", server.address()), Disconnected, "write rediss"),
    ] {
        assert_refused(&url, kind, cause).await?;
    }

    // The server's alert may be lost as it hangs up, so the kind of these varies.
    let anonymous = good.split("&cert").next().unwrap_or_default().to_owned();
    for url in [anonymous, with("client", stranger.file("client"))] {
        let error = in_time("a refusal", connect(&url)).await?.err().map(|it| it.to_string());
        assert!(error.as_ref().is_some_and(|it| it.contains("`cert` and `key`")), "{error:?}");
    }
    exercise(&good).await
}
