//! What a scrape says, and what it costs. Time is paused, so the waits take none.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::Result;
use dotroute::{Bus, Message, Retry, Subscription, metrics::Metrics, permanent};
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::tapped;

async fn scrape(metrics: &Metrics) -> String {
    sleep(Duration::from_secs(1)).await;
    metrics.render().await
}

#[track_caller]
fn assert_has(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.lines().any(|found| found == *line), "no `{line}` in:\n{text}");
    }
}

/// Each message is the milliseconds that it takes, and 0 fails.
async fn work(bus: &Bus, queue: Option<&str>) -> Result<Subscription> {
    let queue = queue.map_or_else(|| bus.subscribe("job"), |name| bus.queue(name).bind("job"));
    let handler = |job: Message<u64>| async move {
        sleep(Duration::from_millis(*job.body())).await;
        if *job.body() == 0 { Err(permanent(std::fmt::Error).into()) } else { Ok(()) }
    };
    Ok(queue.retry(Retry::attempts(1)).handle(handler).await?)
}

#[tokio::test(start_paused = true)]
async fn topics_queues_and_handlers_are_counted() -> Result<()> {
    let (bus, tap) = tapped::bus();
    work(&bus, Some("jobs")).await?;
    bus.queue("small").bind("note").capacity(1).declare().await?;
    bus.queue("vast").bind("never").capacity(u64::MAX).declare().await?;
    let topics = [("job", 0), ("job", 20), ("job", 70_000), ("jbo", 1), ("note", 1), ("note", 2)];
    bus.publish_all(topics.iter().map(|(topic, body)| (topic, body))).await;
    bus.idle().await?;
    tap.aged.store(500, Relaxed);

    let text = scrape(&Metrics::new(bus)).await;
    assert_has(
        &text,
        &[
            "dotroute_up 1",
            "dotroute_published_total 6",
            "dotroute_unrouted_total 1",
            r#"dotroute_topic_published_total{topic="job"} 3"#,
            r#"dotroute_topic_unrouted_total{topic="jbo"} 1"#,
            r#"dotroute_queue_acked_total{queue="jobs"} 2"#,
            r#"dotroute_queue_dead_letters{queue="jobs"} 1"#,
            r#"dotroute_queue_consumers{queue="jobs"} 1"#,
            r#"dotroute_queue_ready_messages{queue="small"} 1"#,
            r#"dotroute_queue_rejected_total{queue="small"} 1"#,
            r#"dotroute_queue_capacity_messages{queue="vast"} 9223372036854775807"#,
            r#"dotroute_handler_failures_total{queue="jobs"} 1"#,
            r#"dotroute_handler_duration_seconds_bucket{queue="jobs",le="0.01"} 1"#,
            r#"dotroute_handler_duration_seconds_bucket{queue="jobs",le="60"} 2"#,
            r#"dotroute_handler_duration_seconds_bucket{queue="jobs",le="+Inf"} 3"#,
        ],
    );
    assert!(text.contains(r#"dotroute_queue_oldest_age_seconds{queue="small"} 5"#), "{text}");
    Ok(())
}

#[tokio::test]
async fn the_manual_lists_exactly_the_metrics_that_there_are() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let bus = dotroute::connect(format!("file://{}", directory.path().display())).await?;
    work(&bus, Some("jobs")).await?;
    bus.publish("lost", &1).await?;
    let text = Metrics::new(bus).render().await;
    let names = |text: &'_ str, before, after| -> BTreeSet<String> {
        let lines = text.lines().filter_map(|line| line.strip_prefix(before));
        lines.filter_map(|line| Some(line.split_once(after)?.0.to_owned())).collect()
    };
    let manual = include_str!("../../docs/monitoring.md");
    let mut all = names(&text, "# TYPE dotroute_", ' ');
    // Only a cluster has these, so the command's test of shards reads them.
    all.extend(["shard_up", "queue_shard"].map(str::to_owned));
    assert_eq!(all, names(manual, "| `dotroute_", '`'));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_label_cannot_forge_a_line() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    let name = "a\\\"} 1\nforged{x=\"é";
    bus.queue(name).bind(name).declare().await?;
    bus.publish(name, &1).await?;
    assert_has(
        &scrape(&Metrics::new(bus)).await,
        &[
            r#"dotroute_topic_published_total{topic="a\\\"} 1\nforged{x=\"é"} 1"#,
            r#"dotroute_queue_ready_messages{queue="a\\\"} 1\nforged{x=\"é"} 1"#,
        ],
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn private_queues_share_a_label_whose_counters_never_fall() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    let metrics = Metrics::new(bus.clone());
    for round in 1..=3 {
        let pair = [work(&bus, None).await?, work(&bus, None).await?];
        bus.publish("job", &1).await?;
        let acked = format!(r#"dotroute_queue_acked_total{{queue="~"}} {}"#, 2 * round);
        let runs = format!(r#"dotroute_handler_duration_seconds_count{{queue="~"}} {}"#, 2 * round);
        let text = scrape(&metrics).await;
        assert_has(&text, &[&acked, &runs, r#"dotroute_queue_consumers{queue="~"} 2"#]);
        assert_eq!(text.matches("\ndotroute_queue_acked_total").count(), 1);
        for subscription in pair {
            subscription.unsubscribe().await?;
        }
        let gone = r#"dotroute_queue_consumers{queue="~"} 0"#;
        assert_has(&scrape(&metrics).await, &[&acked, &runs, gone]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_ends_takes_nothing_from_its_queues_count() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    let metrics = Metrics::new(bus.clone());
    let first = work(&bus, Some("jobs")).await?;
    bus.publish("job", &0).await?;
    bus.idle().await?;
    work(&bus, Some("jobs")).await?;
    let one = [r#"dotroute_handler_failures_total{queue="jobs"} 1"#];
    assert_has(&scrape(&metrics).await, &one);
    first.unsubscribe().await?;
    assert_has(&scrape(&metrics).await, &one);
    bus.publish("job", &0).await?;
    assert_has(&scrape(&metrics).await, &[r#"dotroute_handler_failures_total{queue="jobs"} 2"#]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_silent_backend_is_reported_in_three_seconds_and_asked_once() -> Result<()> {
    let (bus, tap) = tapped::bus();
    work(&bus, Some("jobs")).await?;
    let (metrics, began) = (Metrics::new(bus), Instant::now());
    tap.delay.store(20, Relaxed);
    for text in join_all((0..50).map(|_| metrics.render())).await {
        assert_has(&text, &["dotroute_up 0", r#"dotroute_handler_failures_total{queue="jobs"} 0"#]);
        assert!(!text.contains("dotroute_queue_"));
    }
    assert_eq!((began.elapsed().as_secs(), tap.queries.load(Relaxed)), (3, 1));

    tap.delay.store(0, Relaxed);
    sleep(Duration::from_secs(20)).await;
    assert_has(&scrape(&metrics).await, &["dotroute_up 1"]);
    Ok(())
}
