//! `hub`, `dashboard` and `amqp`, and what a client says when its hub goes.

use dotroute_testkit::in_time;
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    invocation::Invocation,
    site::{NO_BUS, Site},
};

on_every_backend! { the_dashboard_serves_the_page_and_metrics }

async fn the_dashboard_serves_the_page_and_metrics(site: &Site) {
    site.ok("declare payments a").await;
    let mut dashboard = site.start("dashboard --listen 127.0.0.1:0").ready().await;
    let address = dashboard.line().await.replace("http://", "");
    shows_payments(&address).await;
    site.run(&format!("dashboard --listen {address}")).await.fails(1, "--listen");
    dashboard.signal(Signal::INT);
    dashboard.finish().await.ok();
}

async fn shows_payments(address: &str) {
    for (path, expected) in [("/", "<html"), ("/metrics", r#"queue="payments""#)] {
        let mut socket = TcpStream::connect(address).await.unwrap();
        let request = format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        in_time(path, socket.read_to_string(&mut response)).await.unwrap().unwrap();
        assert!(response.contains("200 OK") && response.contains(expected), "{response}");
    }
}

#[tokio::test]
async fn a_gateway_serves_the_dashboard_of_the_directory_that_it_holds() {
    let files = Site::of(NO_BUS.to_owned(), ());
    let site = Site::of(format!("file://{}", files.path("data")), files);
    site.ok("declare payments a").await;
    let mut gateway = site.start("amqp --listen 127.0.0.1:0 --dashboard 127.0.0.1:0").ready().await;
    assert!(gateway.line().await.starts_with("amqp://"));
    let address = gateway.line().await.replace("dashboard: http://", "");
    shows_payments(&address).await;

    let second = format!("amqp --listen 127.0.0.1:0 --dashboard {address}");
    Invocation::start(NO_BUS, &second).finish().await.fails(1, "--dashboard");
    gateway.signal(Signal::TERM);
    gateway.finish().await.ok();
}

/// Starts a hub on a free port, with `queues` as its file.
fn start_hub(queues: &str, options: &str) -> (Invocation, Site) {
    let files = Site::of(NO_BUS.to_owned(), ());
    let file = files.path("queues.toml");
    std::fs::write(&file, queues).unwrap();
    (files.start(&format!("hub --listen 127.0.0.1:0 --declare {file} {options}")), files)
}

#[tokio::test]
async fn a_hub_starts_with_its_queues_and_says_what_goes_with_it() {
    let queues = "\u{feff}[queues.payments]\r\nbindings = ['order.#']\r\nmax_bytes = '1MiB'\r\n\
                  overflow = 'wait'\n[exchanges.staging.queues.lost]\nunrouted = true\n\
                  [exchanges.other.queues.lost]\ncatch_unrouted = true\n";
    let options =
        "--token hunter2 --max-memory 64KiB --plain-in 127.0.0.1:0 --plain-out 127.0.0.1:0";
    let (hub, _files) = start_hub(queues, &format!("{options} --json"));
    let mut hub = hub.ready().await;
    let addresses: serde_json::Value = serde_json::from_str(&hub.line().await).unwrap();
    assert!(addresses["plain_in"].is_string() && addresses["plain_out"].is_string());
    let url = addresses["urls"][0].as_str().unwrap();

    let site = Site::of(format!("{url}?token=hunter2"), ());
    site.ok("publish order.created 1").await.prints("to 1 queue");
    let queue = site.queue("payments").await;
    assert_eq!((&queue["max_bytes"], &queue["overflow"]), (&json!(1 << 20), &json!("wait")));
    site.ok(&format!("peek lost --url '{url}?token=hunter2&exchange=staging'")).await;
    site.ok(&format!("stats --url {url}")).await;
    Site::of(url.to_owned(), ()).run("stats").await.fails(1, "token");
    site.pipe(vec![0; 100_000], "publish order.created").await;
    site.pipe(vec![0; 100_000], "publish order.created").await.fails(1, "hub");

    hub.signal(Signal::TERM);
    let ended = hub.finish().await.ok().says("stopped with messages");
    assert!(!ended.stderr.contains("hunter2"));
}

#[tokio::test]
async fn a_mistake_in_the_file_of_queues_stops_the_hub() {
    for (queues, cause) in [
        ("[queues.q]\nbindigns = ['a']", "queues.toml: line 2: unknown field `bindigns`"),
        ("[queue.q]", "expected `queues`"),
        ("[queues.q]", "binding"),
    ] {
        let (hub, _files) = start_hub(queues, "");
        hub.finish().await.fails(1, cause);
    }
}

#[tokio::test]
async fn quiet_from_a_dead_hub_is_a_failure() {
    let (hub, _files) = start_hub("[queues.q]\nbindings = ['a']", "");
    let mut hub = hub.ready().await;
    let mut consumer = Invocation::start(&hub.line().await, "consume q").ready().await;
    hub.signal(Signal::KILL);
    consumer.await_stderr("disconnected").await;
    consumer.signal(Signal::TERM);
    consumer.finish().await.fails(1, "out of reach");
}
