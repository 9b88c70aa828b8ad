//! The examples, run as a user runs them.
#![cfg(test)]
#![cfg(feature = "mem")]

// These two have tests of their own.
#[expect(dead_code)]
#[path = "../examples/distant_transport.rs"]
mod distant_transport;
#[expect(dead_code)]
#[path = "../examples/programs/shop.rs"]
mod shop;

use std::{
    io::{BufRead, BufReader, Read, Write},
    path::PathBuf,
    process::{Command, Output, Stdio},
};

/// `cargo test` builds the examples beside the tests, unless it is told to build one target alone.
fn program(example: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(example)
}

fn run(example: &str, arguments: &[&str], input: &[u8]) -> Output {
    run_on(None, example, arguments, input)
}

fn run_on(url: Option<&str>, example: &str, arguments: &[&str], input: &[u8]) -> Output {
    let sh = xshell::Shell::new().unwrap();
    let command = sh.cmd(program(example)).args(arguments).env_remove("DOTROUTE_URL").stdin(input);
    let command = command.envs(url.map(|url| ("DOTROUTE_URL", url)));
    command.ignore_status().output().expect("build the examples first: cargo build --examples")
}

fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn orders_reach_the_right_services() {
    let output = stdout(run("orders", &[], b""));
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    let expected = [
        "4 published, 1 unrouted",
        "cancellations got order 3 on order.cancelled.eu",
        "inventory     got order 1 on order.created.eu.de",
        "inventory     got order 2 on order.created.us.ny",
        "nobody listens to ordr.created.eu.fr",
        "payments      got order 1 on order.created.eu.de",
        "payments      got order 3 on order.cancelled.eu",
        "the mailer gave up on order 2 after 3 attempts: the mail server is down",
    ];
    assert_eq!(lines, expected);
}

#[cfg(any(feature = "redis", feature = "zmq"))]
fn assert_same_as_in_memory(url: &str) {
    for (example, arguments) in [("orders", &[][..]), ("route", &["a.*", "#.x"])] {
        let [in_memory, elsewhere] = [None, Some(url)].map(|url| {
            let input = if arguments.is_empty() { "" } else { "a.x\nb.x\nc\n" };
            let output = stdout(run_on(url, example, arguments, input.as_bytes()));
            output.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
        });
        assert_eq!(elsewhere, in_memory);
    }
}

#[cfg(feature = "zmq")]
#[tokio::test(flavor = "multi_thread")]
async fn examples_say_the_same_through_a_hub() {
    let hub = dotroute::Hub::builder().listen("127.0.0.1:0").start().await.unwrap();
    assert_same_as_in_memory(&hub.url());
    assert_eq!(hub.shutdown().await, 0);
}

#[cfg(feature = "redis")]
#[test]
#[ignore = "needs Redis: run `cargo xtask test`"]
fn examples_say_the_same_over_redis() {
    use dotroute_testkit::{RedisServer, Server};
    let server = RedisServer::start(&[]).unwrap();
    assert_same_as_in_memory(&server.url(server.address(), "exchange=examples"));
}

#[test]
fn route_counts_more_lines_than_its_queues_hold() {
    let input = "a.x one two\nb.x\nc\n".repeat(20_000);
    let output = stdout(run("route", &["a.*", "#.x", "none"], input.as_bytes()));
    assert_eq!(output, "a.*\t20000\n#.x\t40000\nnone\t0\nunrouted\t20000\n");
}

#[test]
fn route_reads_files_as_people_save_them() {
    let utf16: Vec<_> =
        "\u{feff}a.x\r\na.x é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [&b"\xef\xbb\xbfa.x\r\n\r\n  a.x\t\xff\xfe"[..], &utf16] {
        assert_eq!(stdout(run("route", &["a.x"], input)), "a.x\t2\nunrouted\t0\n");
    }
}

#[test]
fn route_names_a_bad_line() {
    let output = run("route", &["#"], format!("a\n\n{}\n", "x".repeat(256)).as_bytes());
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(complaint.contains("line 3") && complaint.contains("256 bytes"), "{complaint}");
}

#[test]
fn logs_go_by_facility_and_severity() {
    let output = stdout(run("logs", &[], b""));
    let topics_of = |sink| {
        let lines =
            output.lines().filter_map(|line| line.strip_prefix(sink)?.split(['[', ']']).nth(1));
        lines.collect::<Vec<_>>()
    };
    assert_eq!(topics_of("archive").len(), 4);
    assert_eq!(topics_of("pager"), ["kern.critical", "auth.emergency"]);
    assert_eq!(
        (topics_of("kernel team"), topics_of("mail team")),
        (vec!["kern.critical"], vec!["mail.warning"])
    );
}

#[test]
fn the_batch_writer_writes_each_reading_once_in_few_batches() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("readings.txt");
    let output = stdout(run("batch_writer", &[file.to_str().unwrap()], b""));
    let expected: String =
        (0..2_000).map(|step| format!("sensor.boiler {}\n", f64::from(step) / 4.0)).collect();
    assert_eq!(std::fs::read_to_string(file).unwrap(), expected);
    assert!(output.lines().count() < 200, "{output}");
}

#[test]
fn the_outbox_ships_one_more_order_in_each_run() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    for number in [1, 2] {
        let output = stdout(run("outbox", &[file.to_str().unwrap()], b""));
        assert_eq!(output, format!("shipping order {number}\n"));
    }
}

#[test]
fn the_distant_transport_stores_what_it_is_given() {
    assert!(stdout(run("distant_transport", &[], b"")).ends_with("40 stored\n"));
}

#[test]
fn the_shop_takes_an_order_and_stops_on_sigterm() {
    let mut command = Command::new(program("shop"));
    command.env_remove("DOTROUTE_URL").env("LISTEN", "127.0.0.1:0").stdout(Stdio::piped());
    let mut shop = dotroute_testkit::Process::spawn(&mut command).unwrap();
    let mut lines = BufReader::new(shop.take_stdout().unwrap()).lines().map(Result::unwrap);
    let address = lines.next().unwrap().replace("listening on ", "");

    let mut connection = std::net::TcpStream::connect(address).unwrap();
    let order = r#"{"id": 1, "region": "eu", "cents": 1999}"#;
    let head = "POST /orders HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length";
    write!(connection, "{head}: {}\r\n\r\n{order}", order.len()).unwrap();
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.0 202"), "{response}");

    shop.terminate().unwrap();
    assert_eq!(lines.collect::<Vec<_>>(), ["stopped cleanly"]);
}
