//! `file://` URLs, and `hub --data`.

use rustix::process::Signal;

use crate::site::{NO_BUS, Site};

#[tokio::test]
async fn one_directory_serves_commands_and_a_hub_in_turn() {
    let files = Site::of(NO_BUS.to_owned(), ());
    let (data, site) = (files.path("data"), Site::of(format!("file://{}", files.path("data")), ()));
    site.ok("declare jobs job").await;
    site.publish("job", 1..=3).await;

    let mut hub = files.start(&format!("hub --listen 127.0.0.1:0 --data {data}")).ready().await;
    let served = Site::of(hub.line().await, ());
    site.run("stats").await.fails(1, &served.url);
    served.publish("job", 4..=5).await;
    let store = &served.ok("stats --json").await.object()["store"];
    assert!(store["is_synced"] == true && store["commits"].as_u64() > Some(3), "{store}");
    let metrics = dotroute::metrics::Metrics::new(served.bus().await).render().await;
    assert!(metrics.contains("dotroute_store_failures_total 0"), "{metrics}");
    hub.signal(Signal::KILL);
    hub.finish().await;
    assert_eq!(site.waiting("jobs").await, [1, 2, 3, 4, 5]);

    let _program = site.bus().await;
    site.run("stats").await.fails(1, &format!("process {}", std::process::id()));
    site.run("stats").await.fails(1, "dotroute hub --data");
}

#[tokio::test]
async fn sync_is_checked() {
    let site = Site::of(NO_BUS.to_owned(), ());
    site.run("hub --listen 127.0.0.1:0 --sync normal").await.fails(2, "--data");
    site.run(&format!("hub --data {} --sync off", site.path("data"))).await.fails(2, "choose full");
}
