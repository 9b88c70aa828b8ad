//! Whatever is lost or refused shows in a log, an event or a report.

use std::{io::Write, sync::Arc, time::Duration};

use dotroute_mem::{Bus, Event, Message, Overflow, Result};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

use super::{connect, count};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

thread_local!(static LOG: Log = Log::default());

impl Log {
    /// What this thread logs from now on. The subscriber is global, because tracing caches a lack of
    /// interest across threads.
    fn capture() -> Self {
        static SUBSCRIBED: std::sync::Once = std::sync::Once::new();
        SUBSCRIBED
            .call_once(|| tracing_subscriber::fmt().with_writer(|| LOG.with(Log::clone)).init());
        let log = LOG.with(Log::clone);
        log.0.lock().clear();
        log
    }

    fn lines_with(&self, text: &str) -> Vec<String> {
        let log = String::from_utf8(self.0.lock().clone()).unwrap();
        log.lines().filter(|line| line.contains(text)).map(str::to_owned).collect()
    }
}

async fn fail(_: Message) -> dotroute_mem::HandlerResult {
    Err("broken".into())
}

#[tokio::test(start_paused = true)]
async fn unrouted_messages_are_logged_within_a_limit_and_escaped() -> Result<()> {
    let (log, bus) = (Log::capture(), connect("mem://"));
    bus.publish_all((0..100).map(|_| ("a\n\u{1b}b", &0))).await;
    assert_eq!(log.lines_with(r#"topic="a\n\u{1b}b""#).len(), 10);
    tokio::time::advance(10 * SECOND).await;
    bus.publish("c", &0).await?;
    assert!(log.lines_with(r#"topic="c""#)[0].contains("skipped=90"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn failures_and_dropped_dead_letters_are_logged() -> Result<()> {
    let (log, bus) = (Log::capture(), connect("mem://"));
    bus.queue("q").bind("a").capacity(1).handle(fail).await?;
    for _ in 0..2 {
        bus.publish("a", &0).await?;
        bus.idle().await?;
    }
    let counts = ["the handler failed", "dead letter queue=", "too many dead letters"]
        .map(|text| log.lines_with(text).len());
    assert_eq!(counts, [10, 2, 1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_is_abandoned_is_logged() -> Result<()> {
    let (log, bus) = (Log::capture(), connect("mem://"));
    bus.queue("q").bind("a").capacity(1).overflow(Overflow::Wait).declare().await?;
    bus.publish("a", &0).await?;
    assert!(tokio::time::timeout(SECOND, bus.publish("a", &1)).await.is_err());
    bus.idle().await?;
    assert!(log.lines_with("caller stopped waiting")[0].contains(r#"["q"]"#));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_backlog_that_ends_with_its_exchange_is_reported_and_logged() -> Result<()> {
    let log = Log::capture();
    for (url, discarded) in [("mem://", 3), ("mem://kept", 0)] {
        let bus = connect(url);
        bus.queue("q").bind("a").declare().await?;
        bus.publish_all([("a", &0); 3]).await;
        assert_eq!(bus.shutdown(SECOND).await?.discarded, discarded);
    }
    tokio::time::sleep(SECOND).await;
    assert_eq!(log.lines_with("lost=3").len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_reports_publishes_to_queues_that_it_has_unbound() -> Result<()> {
    async fn forward(bus: Bus, _: Message) -> Result<()> {
        tokio::time::sleep(SECOND).await;
        bus.publish("b", &0).await.map(drop)
    }
    let bus = connect("mem://");
    bus.subscribe("a").handle_with(bus.clone(), forward).await?;
    bus.subscribe("b").handle_with(Arc::default(), count).await?;
    bus.publish_all([("a", &0), ("a", &0), ("unrouted before", &0)]).await;
    let report = bus.shutdown(10 * SECOND).await?;
    assert_eq!((report.unrouted, report.is_clean()), (2, false));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn overflow_does_not_crowd_out_other_events_and_a_slow_reader_is_told() -> Result<()> {
    let bus = connect("mem://");
    let mut events = bus.events();
    bus.queue("audit").bind("#").observer(true).capacity(1).declare().await?;
    bus.publish_all((0..2_000).map(|_| ("unwanted", &0))).await;
    assert!(matches!(events.next().await, Some(Event::Overflow { .. })));
    assert!(events.next().now_or_never().is_none());

    bus.delete("audit").await?;
    bus.subscribe("a").handle(fail).await?;
    bus.publish_all((0..1_030).map(|_| ("a", &0))).await;
    bus.idle().await?;
    assert!(matches!(events.next().await, Some(Event::Missed { count: 6, .. })));
    Ok(())
}

#[test]
fn a_runtime_that_ends_with_nothing_queued_logs_nothing() {
    let log = Log::capture();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let bus = connect("mem://");
        bus.subscribe("a").handle(|_: Message| async { Ok(()) }).await.unwrap();
        bus.publish("a", &1).await.unwrap();
        bus.idle().await.unwrap();
    });
    drop(runtime);
    assert_eq!(log.lines_with(""), [""; 0]);
}

/// Publishes each event, as a subscriber that forwards a program's log does.
struct Forwarder(Bus);

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Forwarder {
    fn on_event(&self, _: &tracing::Event<'_>, _: tracing_subscriber::layer::Context<'_, S>) {
        assert!(self.0.publish("log", &1).now_or_never().is_some());
    }
}

#[tokio::test]
async fn a_log_subscriber_may_publish() -> Result<()> {
    use tracing_subscriber::layer::SubscriberExt;

    Log::capture();
    let bus = connect("mem://");
    bus.queue("log").bind("log").declare().await?;
    let _forwarding = tracing::subscriber::set_default(
        tracing_subscriber::registry().with(Forwarder(bus.clone())),
    );
    let mut stream = bus.queue("q").bind("a").capacity(1).stream::<u32>().await?;
    for number in 0..2 {
        bus.publish("a", &number).await?;
        stream.next().await.unwrap()?.reject("no");
        bus.idle().await?;
    }
    // Two dead letters, and the exchange's own warning that it dropped the first.
    assert_eq!(bus.peek("log", 10).await?.len(), 3);
    Ok(())
}
