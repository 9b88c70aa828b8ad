//! The release's public API is still there.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use dotroute::{Bus, Hub, Message, Outgoing, RedisTransport, Subscription, ZmqTransport};
use dotroute_compat::api_listing;

#[test]
#[ignore = "needs rustdoc's JSON: run `cargo xtask compat`"]
fn every_line_of_the_releases_api_is_still_there() -> Result<()> {
    let mut missing = Vec::new();
    for name in api_listing::CRATES {
        let released = fs::read_to_string(api_listing::fixture(name))?;
        ensure!(!released.is_empty(), "the release's listing of {name} is empty");
        let current = api_listing::list(name)?;
        let gone = released.lines().filter(|line| !current.contains(*line));
        missing.extend(gone.map(|line| format!("{name}: {line}")));
    }
    ensure!(missing.is_empty(), "removed or changed since the release:\n{}", missing.join("\n"));
    Ok(())
}

/// No signature shows whether the future of an `async fn` is `Send`, so the compiler checks it.
#[expect(dead_code, reason = "it only has to compile")]
fn futures_are_send(bus: Bus, subscription: Subscription) {
    tokio::spawn(async move {
        dotroute::connect("").await?;
        RedisTransport::connect("").await?;
        ZmqTransport::connect("").await?;
        Hub::builder().start().await?.shutdown().await;
        bus.publish("", &0).await?;
        bus.publish_all([Outgoing::new("", &0)]).await;
        bus.queue("").declare().await?;
        bus.queue("").handle(|_: Message| async { Ok(()) }).await?;
        bus.queue("").handle_with((), |(), _: Message| async { anyhow::Ok(()) }).await?;
        drop(bus.queue("").stream::<u8>().await?);
        subscription.unsubscribe().await?;
        bus.stats().await?;
        bus.route("").await?;
        bus.peek("", 0).await?;
        bus.unbind("", "").await?;
        bus.purge("").await?;
        bus.delete("").await?;
        let letters = bus.dead_letters("");
        letters.list(0).await?;
        letters.list_after(0, 0).await?;
        letters.redrive([0]).await?;
        letters.redrive_all().await?;
        letters.purge([0]).await?;
        letters.purge_all().await?;
        bus.idle().await?;
        bus.stop_consuming().await?;
        bus.shutdown(Duration::ZERO).await
    });
}
