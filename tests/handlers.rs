//! Handlers with the real tower and tracing, and what a test or a probe can do with them.

#![allow(clippy::unwrap_used, reason = "clippy allows it only directly inside a #[test]")]

use std::{
    error::Error as _,
    io::{Read, Seek},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use dotroute::{
    Bus, HandlerResult, MemTransport, Message, Outgoing, Retry, fallible, layered, permanent,
    service, transport::Transport,
};
use tokio::time::sleep;
use tower::{limit::ConcurrencyLimitLayer, timeout::TimeoutLayer, util::MapRequestLayer};

const SECOND: Duration = Duration::from_secs(1);

async fn take_seconds(seconds: Message<u32>) -> HandlerResult {
    sleep(SECOND * *seconds.body()).await;
    Ok(())
}

async fn dead(bus: &Bus) -> Result<Vec<(String, u32, String)>> {
    bus.idle().await?;
    let letters = bus.dead_letters("q").list(100).await?.into_iter();
    Ok(letters
        .map(|it| (it.message.topic().to_string(), it.failure.attempts, it.failure.reason))
        .collect())
}

#[tokio::test(start_paused = true)]
async fn a_layer_goes_around_one_handler_or_all() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    bus.queue("q")
        .retry(Retry::attempts(2))
        .on("strict", layered(TimeoutLayer::new(2 * SECOND), take_seconds))
        .on("lax", take_seconds)
        .layer(TimeoutLayer::new(10 * SECOND))
        .start()
        .await?;
    for (topic, seconds) in [("strict", 1), ("strict", 5), ("lax", 5), ("lax", 20)] {
        bus.publish(topic, &seconds).await?;
    }
    assert_eq!(
        dead(&bus).await?,
        ["strict", "lax"].map(|it| (it.into(), 2, "request timed out".into()))
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_limit_holds_over_all_handlers() -> Result<()> {
    let (bus, began) = (dotroute::connect("mem://").await?, tokio::time::Instant::now());
    let queue = bus.queue("q").concurrency(12).layer(ConcurrencyLimitLayer::new(3));
    queue.on("a", take_seconds).on("b", take_seconds).start().await?;
    bus.publish_all(["a", "b"].repeat(6).into_iter().map(|topic| (topic, &100))).await;
    bus.idle().await?;
    assert_eq!(began.elapsed().as_secs() / 100, 4);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn layers_nest_in_order_and_keep_the_marks_of_an_error() -> Result<()> {
    async fn refuse(message: Message) -> Result<()> {
        Err(permanent(format!("at {}", message.attempt()))).context("refused")
    }
    let renumber = |change: fn(u32) -> u32| {
        MapRequestLayer::new(move |it: Message| {
            let attempt = change(it.attempt());
            it.with_attempt(attempt)
        })
    };
    let bus = dotroute::connect("mem://").await?;
    let queue = bus.queue("q").bind("a").layer(renumber(|it| it + 1)).layer(renumber(|it| it * 10));
    queue.handle(fallible(refuse)).await?;
    bus.publish("a", &0).await?;
    assert_eq!(dead(&bus).await?, [("a".into(), 1, "refused: at 11".into())]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_service_can_be_any_kind_of_handler() -> Result<()> {
    let (bus, sum) = (dotroute::connect("mem://").await?, Arc::new(AtomicU32::new(0)));
    let total = Arc::clone(&sum);
    let add = tower::service_fn(move |batch: Vec<Message<u32>>| {
        total.fetch_add(batch.iter().map(Message::body).sum(), SeqCst);
        async { anyhow::Ok(()) }
    });
    let negate = tower::service_fn(async |number: Message<i32>| anyhow::Ok(-number.body()));
    bus.subscribe("a").handle_batch(2, SECOND, service(add)).await?;
    bus.subscribe("a").reply(service(negate)).await?;
    assert_eq!(*bus.request::<i32>("a", &7).await?.body(), -7);
    bus.idle().await?;
    assert_eq!(sum.load(SeqCst), 7);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_timeout_of_a_layer_reaches_the_requester() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    bus.subscribe("a").layer(TimeoutLayer::new(SECOND)).reply(take_seconds).await?;
    let error = bus.request::<()>("a", &5).await.unwrap_err();
    assert_eq!(error.kind(), dotroute::ErrorKind::ReplierFailed, "{error}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_queue_for_replies_goes_when_it_is_unused_and_comes_back() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    bus.queue("q").bind("a").reply(take_seconds).await?;
    for _ in 0..2 {
        bus.request::<()>("a", &200).timeout(300 * SECOND).await?;
        assert_eq!(bus.stats().await?.queues.len(), 2);
        sleep(200 * SECOND).await;
        assert_eq!(bus.stats().await?.queues.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_handler_logs_in_a_span_that_names_its_message() -> Result<()> {
    async fn log(message: Message) -> Result<()> {
        tokio::task::yield_now().await;
        tracing::info!("working");
        if message.attempt() == 1 { bail!("not yet") } else { Ok(()) }
    }
    let (mut file, mut text) = (Arc::new(tempfile::tempfile()?), String::new());
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(Arc::clone(&file));
    tracing::subscriber::set_global_default(subscriber.finish())?;
    let bus = dotroute::connect("mem://").await?;
    bus.queue("logged").on("a.*", fallible(log)).start().await?;
    bus.publish("a.b", &0).id("m-1").await?;
    bus.idle().await?;

    file.rewind()?;
    file.read_to_string(&mut text)?;
    for attempt in [1, 2] {
        let line = format!(
            r#"handle{{queue="logged" topic="a.b" id="m-1" attempt={attempt}}}: handlers: working"#
        );
        assert!(text.contains(&line), "{line} is not in {text}");
    }
    Ok(())
}

#[test]
fn an_error_has_the_underlying_one_as_its_source() {
    let error = Outgoing::new("a", dotroute::Json("text")).into_message::<u32>().unwrap_err();
    assert!(error.source().unwrap().is::<serde_json::Error>(), "{error:?}");
}

#[cfg(all(feature = "redis", feature = "zmq"))]
#[tokio::test]
async fn so_has_a_failure_to_connect() -> Result<()> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    for scheme in ["redis", "zmq"] {
        let error =
            dotroute::connect(format!("{scheme}://{}", socket.local_addr()?)).await.unwrap_err();
        assert!(error.source().is_some_and(|it| it.to_string().contains("refused")), "{error:?}");
    }
    Ok(())
}

#[cfg(feature = "zmq")]
#[tokio::test]
async fn health_says_that_the_backend_has_gone() -> Result<()> {
    let hub = dotroute::Hub::builder().listen("127.0.0.1:0").start().await?;
    let bus = dotroute::connect(hub.url()).await?;
    assert!(bus.health().is_ready());
    drop(hub);
    dotroute_testkit::eventually("it to notice", async || Ok(!bus.health().is_ready())).await?;
    assert_eq!(bus.health().disconnected.unwrap().kind(), dotroute::ErrorKind::Disconnected);
    Ok(())
}

#[tokio::test]
async fn a_bus_can_be_made_of_a_boxed_transport() -> Result<()> {
    let transport: Box<dyn Transport> = Box::new(MemTransport::new());
    assert_eq!(Bus::from(transport).publish("a", &0).await?.queues(), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_too_large_fails_its_request_at_once() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    let huge = |_: Message| async { Ok("x".repeat(dotroute::limits::PAYLOAD_BYTES)) };
    bus.queue("q").bind("a").reply(huge).await?;
    let error = bus.request::<String>("a", &0).await.unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");
    assert_eq!(dead(&bus).await?[0].1, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_panics_on_replies_leaves_the_replier_running() -> Result<()> {
    let (asker, bus) =
        (dotroute::connect("mem://hook").await?, dotroute::connect("mem://hook").await?);
    bus.on_publish(|topic, _| assert!(*topic != *"bad", "the hook failed"));
    bus.queue("q").bind("*").retry(Retry::attempts(1)).reply(take_seconds).await?;
    let error = asker.request::<()>("bad", &0).await.unwrap_err();
    assert_eq!(error.kind(), dotroute::ErrorKind::Timeout, "{error}");
    asker.request::<()>("good", &0).await?;
    assert!(dead(&bus).await?[0].2.contains("the hook failed"));
    Ok(())
}

#[tokio::test]
async fn subscribing_again_at_once_restores_the_health() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    let subscribe = || bus.queue("q").bind("a").handle(take_seconds);
    let first = subscribe().await?;
    bus.delete("q").await?;
    let (ended, second) = tokio::join!(first.finished(), subscribe());
    assert!(ended.is_err() && second.is_ok());
    assert!(bus.health().is_ready(), "{:?}", bus.health());
    Ok(())
}

#[cfg(feature = "redis")]
#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask test`"]
async fn a_failed_publish_keeps_the_source_of_its_cause() -> Result<()> {
    use dotroute_testkit::{RedisServer, Server, call_redis};
    let server = RedisServer::start(&[])?;
    let bus = dotroute::connect(server.url(server.address(), "")).await?;
    call_redis::<()>(server.address(), &["CONFIG", "SET", "maxmemory", "1"])?;
    let error = bus.publish("a", &0).await.unwrap_err();
    assert!(error.source().is_some_and(|it| it.to_string().contains("maxmemory")), "{error:?}");
    Ok(())
}
