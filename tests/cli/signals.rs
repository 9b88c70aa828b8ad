//! Signals that come while a command is blocked.

use std::time::Duration;

use rustix::process::Signal;

use crate::{
    invocation::Invocation,
    site::{NO_BUS, Site, lines},
};

#[tokio::test]
async fn a_named_pipe_without_a_writer_is_given_up() {
    let site = Site::of(NO_BUS.to_owned(), ());
    let pipe = site.path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut publisher = site.start(&format!("publish --jsonl {pipe}"));
    publisher.await_stderr("mem://").await;
    publisher.signal(Signal::INT);
    publisher.exited().await.fails(1, "interrupted");
}

#[tokio::test]
async fn a_second_signal_ends_it_though_nobody_reads_its_errors() {
    // The warnings for one batch of these are more than a pipe holds.
    let mut publisher = Invocation::start(NO_BUS, "publish --jsonl --skip-bad");
    publisher.send("x\n".repeat(2_000)).await;
    publisher.await_stderr("skipped line 10:").await;
    publisher.signal(Signal::INT);
    // Signals that come together count as one, and nothing shows that the first was seen.
    let signal_until_exit = async {
        while publisher.is_running() {
            publisher.signal(Signal::TERM);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    dotroute_testkit::in_time("it to exit", signal_until_exit).await.unwrap();
    assert_eq!(publisher.finish().await.status, Some(1));
}

#[tokio::test]
async fn output_that_is_cut_short_is_a_failure() {
    let site = Site::hub().await;
    site.ok("declare q a").await;
    site.publish("a", 1..=5_000).await;
    let mut peek = site.start("peek q --json --limit 5000");
    peek.line().await;
    peek.signal(Signal::TERM);
    peek.exited().await.fails(1, "cut short");
}

#[tokio::test]
async fn an_interrupted_file_resumes_after_the_lines_that_were_skipped() {
    let mut publisher = Invocation::start(NO_BUS, "publish --jsonl --skip-bad");
    publisher.send(lines("a", [1]) + "x\n").await;
    publisher.await_stderr("skipped line 2").await;
    publisher.signal(Signal::INT);
    publisher.exited().await.fails(1, "line 3: interrupted");
}
