//! What the dashboard answers over HTTP.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use anyhow::Result;
use dotroute_testkit::eventually;
use futures::future::try_join_all;
use serde_json::Value;

use crate::{site::Site, tapped};

#[tokio::test]
async fn on_loopback_a_foreign_host_is_refused() -> Result<()> {
    let site = Site::serve(&dotroute::connect("mem://").await?).await?;
    for path in ["/", "/metrics", "/page/picture", "/page/trace?topic=a"] {
        for host in ["localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:7471"] {
            assert_eq!(site.request("GET", path, host).await?.status, 200, "{host}{path}");
        }
        for host in ["shop.example", "localhost.example", "127.0.0.1.example", "192.0.2.1", ""] {
            assert_eq!(site.request("GET", path, host).await?.status, 403, "{host}{path}");
        }
        assert_eq!(site.request("POST", path, "localhost").await?.status, 405);
    }
    Ok(())
}

#[tokio::test]
async fn mounted_it_finds_its_files_with_or_without_a_slash() -> Result<()> {
    let site = Site::mount(&dotroute::connect("mem://").await?, "/{team}").await?;
    assert!(site.get("/ops").await?.body.contains(r#"<base href="./ops/">"#));
    assert!(site.get("/ops/").await?.body.contains(r#"<base href="./">"#));
    assert!(site.get("/a\"b").await?.body.contains(r#"<base href="./a&quot;b/">"#));
    assert!(site.get("/ops").await?.head.contains("content-security-policy: default-src 'none'"));
    let scrape = site.request("GET", "/ops/metrics", "shop.example").await?;
    assert!(scrape.head.contains(dotroute::metrics::CONTENT_TYPE));
    assert!(scrape.body.contains("\ndotroute_up 1\n"));
    Ok(())
}

#[tokio::test]
async fn viewers_share_one_reading_a_second() -> Result<()> {
    let (bus, tap) = tapped::bus();
    let (site, began) = (Site::serve(&bus).await?, Instant::now());
    let paths = ["/page/picture", "/page/trace?topic=a", "/metrics"].repeat(30);
    let answers = try_join_all(paths.into_iter().map(|path| site.get(path))).await?;
    assert!(answers.iter().all(|answer| answer.status == 200));
    assert!(tap.queries.load(Relaxed) <= 1 + began.elapsed().as_secs());
    Ok(())
}

#[tokio::test]
async fn a_new_unrouted_topic_comes_before_bigger_old_ones() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    bus.publish_all((0..300).map(|n| (format!("old.{}", n % 30), &0))).await;
    let site = Site::serve(&bus).await?;
    site.get("/page/picture").await?;
    bus.publish("new", &0).await?;
    eventually("the new topic to lead", async || {
        let picture: Value = serde_json::from_str(&site.get("/page/picture").await?.body)?;
        Ok(picture["troubles"][0]["topic"] == "new")
    })
    .await
}
