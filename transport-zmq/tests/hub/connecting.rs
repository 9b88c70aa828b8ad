//! Starting a hub and reaching it, and the errors on the way.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use dotroute_testkit::eventually;
use dotroute_zmq::{
    Error, ErrorKind, Hub, Message, QueueSpec, Raw,
    transport::{Consumer, ConsumerSpec, Declaration, Outcome, Transport, Verdict, Window},
};
use futures::StreamExt;
use tokio::net::{TcpListener, TcpSocket};
use zeromq::{DealerSocket, Socket, SocketRecv, SocketSend};

use crate::{ANY_PORT, connect, local_hub, location};

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, kind: ErrorKind, text: &str) {
    let Err(error) = result else { panic!("nothing was refused for {text:?}") };
    let message = error.to_string();
    assert_eq!(error.kind(), kind, "{message}");
    assert!(message.contains(text) && !message.contains("hunter"), "{message}");
}

fn jobs() -> Result<Declaration> {
    let mut spec = QueueSpec::default();
    spec.bindings.insert("job".parse()?);
    Ok(Declaration::new("jobs".parse()?, spec))
}

#[tokio::test]
async fn only_the_right_token_is_admitted() -> Result<()> {
    let hub = local_hub().token("hunter 2&\n").start().await?;
    let url = hub.url();
    assert_refused(connect(&url).await, ErrorKind::Unauthorized, "needs a token");
    let wrong = connect(&format!("{url}?token=hunter3")).await;
    assert_refused(wrong, ErrorKind::Unauthorized, "token is wrong");
    let right = dotroute_zmq::ZmqTransport::connect(&format!("{url}?token=hunter%202%26")).await?;
    assert!(!format!("{right:?} {hub:?} {:?}", local_hub().token("hunter")).contains("hunter"));
    assert_refused(local_hub().token("").start().await, ErrorKind::InvalidInput, "empty");
    Ok(())
}

#[tokio::test]
async fn another_protocol_version_is_told_both_versions() -> Result<()> {
    let hub = local_hub().start().await?;
    let mut socket = DealerSocket::new();
    socket.connect(&format!("tcp://{}", location(&hub.url()))).await?;
    socket.send(rmp_serde::to_vec(&serde_json::json!({"protocol": 2}))?.into()).await?;
    let answer = socket.recv().await?;
    let answer: serde_json::Value = rmp_serde::from_slice(answer.get(0).context("no frame")?)?;
    assert_eq!(answer[1]["failed"]["kind"], "unsupported");
    assert!(answer.to_string().contains("version 2 and the hub version 1"), "{answer}");
    Ok(())
}

#[tokio::test]
async fn a_missing_hub_is_reported_by_its_cause_and_not_by_a_timeout() -> Result<()> {
    // Bound, so that nothing else takes the port, but not listening.
    let socket = TcpSocket::new_v4()?;
    socket.bind(ANY_PORT.parse()?)?;
    let refused = connect(&format!("zmq://{}?token=hunter2", socket.local_addr()?)).await;
    assert_refused(refused, ErrorKind::Disconnected, "refused");

    let folder = tempfile::tempdir()?;
    let missing = connect(&format!("zmq+ipc://{}/none", folder.path().display())).await;
    assert_refused(missing, ErrorKind::Disconnected, "No such file");
    Ok(())
}

#[tokio::test]
async fn a_port_in_use_is_named_and_a_shutdown_frees_it() -> Result<()> {
    let hub = local_hub().start().await?;
    let again = Hub::builder().listen(hub.url());
    assert_refused(again.clone().start().await, ErrorKind::Backend, location(&hub.url()));
    let _client = connect(&hub.url()).await?;
    hub.shutdown().await;
    // Not at once: a child that another test is starting holds a copy of every socket for a moment.
    eventually("the port", async || Ok(again.clone().start().await.is_ok())).await
}

#[tokio::test]
async fn a_dropped_hub_frees_its_port() -> Result<()> {
    let url = local_hub().start().await?.url();
    eventually("the port", async || Ok(TcpListener::bind(location(&url)).await.is_ok())).await
}

#[tokio::test]
async fn listening_beyond_loopback_takes_a_token_or_an_opt_out() -> Result<()> {
    let open = Hub::builder().listen("*:0");
    assert_refused(open.clone().start().await, ErrorKind::InvalidInput, "set a token");
    open.clone().token("hunter2").start().await?.shutdown().await;
    open.allow_unauthenticated(true).start().await?.shutdown().await;
    let plain = local_hub().token("hunter2").plain_out("*:0").start().await;
    assert_refused(plain, ErrorKind::InvalidInput, "plain port has no token");
    Ok(())
}

#[tokio::test]
async fn a_socket_file_is_replaced_only_when_it_is_stale() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("hub.sock");
    let builder = Hub::builder().listen(format!("ipc://{}", path.display())).listen(ANY_PORT);
    fs::write(&path, "precious")?;
    assert_refused(builder.clone().start().await, ErrorKind::Backend, "in use");
    assert_eq!(fs::read_to_string(&path)?, "precious");
    fs::remove_file(&path)?;

    // A socket that was bound and never listened refuses connections, as a dead hub's does.
    let stale = tokio::net::UnixSocket::new_stream()?;
    stale.bind(&path)?;
    let hub = builder.clone().start().await?;
    assert_refused(builder.start().await, ErrorKind::Backend, "in use");
    let [over_ipc, over_tcp] = &hub.urls()[..] else { anyhow::bail!("{hub:?}") };
    let subscriber = connect(over_ipc).await?;
    let mut words = subscriber.subscribe("word").stream::<String>().await?;
    connect(over_tcp).await?.publish("word", "hello").await?;
    assert_eq!(words.next().await.context("no message")??.body(), "hello");
    hub.shutdown().await;
    assert!(!path.exists());
    Ok(())
}

#[tokio::test]
async fn declared_queues_take_the_first_publish_and_a_shutdown_counts_it() -> Result<()> {
    let hub = local_hub().declare(jobs()?).declare_in("other", jobs()?).start().await?;
    for (exchange, queues) in [("default", 1), ("other", 1), ("third", 0)] {
        let bus = connect(&format!("{}?exchange={exchange}", hub.url())).await?;
        assert_eq!(bus.publish("job", &1).await?.queues(), queues);
    }
    assert_eq!(hub.shutdown().await, 2);
    Ok(())
}

#[tokio::test]
async fn a_full_hub_refuses_publishes_and_still_serves_consumers() -> Result<()> {
    let hub = local_hub().max_memory(10_000).declare(jobs()?).start().await?;
    let bus = connect(&hub.url()).await?;
    bus.publish("job", vec![0; 6_000]).await?;
    assert_refused(bus.publish("job", vec![0; 6_000]).await, ErrorKind::BackendFull, "10000 bytes");
    bus.queue("jobs").handle(|_: Message<Raw>| async { Ok(()) }).await?;
    bus.idle().await?;
    bus.publish("job", vec![0; 6_000]).await?;
    Ok(())
}

#[tokio::test]
async fn exchanges_are_bounded() -> Result<()> {
    let hub = local_hub().max_exchanges(1).declare(jobs()?).start().await?;
    let other = connect(&format!("{}?exchange=other", hub.url())).await;
    assert_refused(other, ErrorKind::BackendFull, "limit of 1 exchanges");
    Ok(())
}

#[tokio::test]
async fn connections_are_bounded() -> Result<()> {
    let hub = local_hub().max_connections(1).start().await?;
    let (url, first) = (hub.url(), connect(&hub.url()).await?);
    assert_refused(connect(&url).await, ErrorKind::Disconnected, "room for another connection");
    first.shutdown(Duration::from_secs(30)).await?;
    eventually("the place", async || Ok(connect(&url).await.is_ok())).await
}

#[tokio::test]
async fn a_request_past_the_limits_fails_alone() -> Result<()> {
    let hub = local_hub().declare(jobs()?).start().await?;
    let bus = connect(&hub.url()).await?;
    let purged = bus.dead_letters("jobs").purge(0..600_000).await;
    assert_refused(purged, ErrorKind::TooLarge, "split it");
    assert_eq!(bus.publish("job", &1).await?.queues(), 1);
    Ok(())
}

#[tokio::test]
async fn more_outcomes_than_one_request_holds_are_all_applied() -> Result<()> {
    let hub = local_hub().declare(jobs()?).start().await?;
    let bus = connect(&hub.url()).await?;
    let publishes = (0..3_000).map(|number| bus.publish("job", &number).into_future());
    futures::future::try_join_all(publishes).await?;

    let transport = dotroute_zmq::ZmqTransport::connect(&hub.url()).await?;
    let spec = ConsumerSpec::new("jobs".parse()?, 1, "wide");
    let mut consumer: Box<dyn Consumer> = transport.consume(&spec).await?;
    let held = consumer.trade(&[], Window::of(3_000)).await?;
    let releases: Vec<_> =
        held.iter().rev().map(|d| Outcome::new(d.tag, Verdict::Release)).collect();
    let again = consumer.trade(&releases, Window::of(3_000)).await?;
    assert_eq!(again.len(), 3_000);
    assert!(again.iter().map(|d| d.tag).eq(held.iter().map(|d| d.tag)));
    Ok(())
}

#[tokio::test]
async fn a_shared_payload_counts_once_and_one_that_cannot_fit_fails_alone() -> Result<()> {
    let hub = local_hub().max_memory(100_000).start().await?;
    let bus = connect(&hub.url()).await?;
    for queue in 0..30 {
        bus.queue(queue.to_string()).bind("job").declare().await?;
    }
    let answers =
        bus.publish_all([40_000, 200_000, 1, 50_000, 1].map(|size| ("job", vec![0; size]))).await;
    let kinds: Vec<_> =
        answers.iter().map(|answer| answer.as_ref().err().map(Error::kind)).collect();
    assert_eq!(kinds, [None, Some(ErrorKind::TooLarge), None, Some(ErrorKind::BackendFull), None]);
    for queue in 0..30 {
        assert_eq!(bus.purge(queue.to_string()).await?, 3);
    }
    eventually("room", async || Ok(bus.publish("job", vec![0; 90_000]).await.is_ok())).await
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_name_behind_an_at_sign_is_an_abstract_socket() -> Result<()> {
    let name = format!("dotroute-test-{}", std::process::id());
    let hub = Hub::builder().listen(format!("ipc://@{name}")).start().await?;
    tokio::net::UnixStream::connect(format!("\0{name}")).await?;
    connect(&hub.url()).await?.stats().await?;
    assert!(!fs::exists(format!("@{name}"))?);
    Ok(())
}
