//! `consume`, printing and running a command.

use rustix::process::Signal;
use serde_json::json;

use crate::site::Site;

on_every_backend! {
    nothing_is_acknowledged_beyond_the_count,
    what_was_not_written_stays,
    a_signal_ends_it_though_nobody_reads,
    a_command_gets_the_message_without_a_shell,
    a_command_runs_only_for_the_count,
    commands_run_side_by_side,
    a_failing_command_is_retried_and_dead_lettered,
    a_command_that_cannot_work_blames_no_message,
    a_signal_lets_the_command_finish_and_a_second_does_not,
    deleting_the_queue_ends_it,
}

async fn fill(site: &Site, count: u64) {
    site.ok("declare q '#'").await;
    site.publish("a", 1..=count).await;
}

async fn nothing_is_acknowledged_beyond_the_count(site: &Site) {
    fill(site, 600).await;
    assert_eq!(site.ok("consume q --json --count 301").await.numbers(), Vec::from_iter(1..=301));
    assert_eq!(site.queue("q").await["acked"], 301);
    let rest = site.ok("consume q --json --count 299").await;
    assert_eq!(rest.numbers(), Vec::from_iter(302..=600));
    assert!(rest.objects().iter().all(|message| message["deliveries"] == 1));
    assert_eq!(site.ok("consume q --idle 0.1").await.stdout, "");
    site.run("consume nope").await.fails(1, "no queue \"nope\"");
}

async fn what_was_not_written_stays(site: &Site) {
    site.ok("declare q a").await;
    let mut consumer = site.start("consume q").ready().await;
    consumer.close_stdout();
    site.publish("a", 1..=3).await;
    assert_eq!(consumer.finish().await.ok().stderr, "ready\n");
    assert_eq!(site.waiting("q").await, [1, 2, 3]);
}

async fn a_signal_ends_it_though_nobody_reads(site: &Site) {
    site.ok("declare q a").await;
    site.pipe(vec![b'x'; 4 << 20], "publish a").await.ok();
    let consumer = site.start("consume q");
    site.until("q", "in_flight", 1).await;
    consumer.signal(Signal::TERM);
    consumer.exited().await.ok();
    assert_eq!(site.queue("q").await["ready"], 1);
}

async fn a_command_gets_the_message_without_a_shell(site: &Site) {
    site.ok("declare q '#'").await;
    site.ok("publish 'a.$(x)' 'pay load' --id 'i;d'").await;
    let script = r#"echo "$DOTROUTE_TOPIC|$DOTROUTE_ID|$1|$(cat)""#;
    let outcome = site.ok(&format!("consume q --count 1 -- sh -c '{script}' sh '$HOME *'")).await;
    assert_eq!(outcome.stdout, "a.$(x)|i;d|$HOME *|pay load\n");

    site.pipe(vec![0; 1 << 20], "publish a").await.ok();
    site.ok("consume q --count 1 -- true").await;
    assert_eq!(site.queue("q").await["acked"], 2);
}

async fn a_command_runs_only_for_the_count(site: &Site) {
    fill(site, 9).await;
    let outcome = site.ok("consume q --count 3 --concurrency 8 --attempts 1 -- cat").await;
    assert_eq!((outcome.stdout.len(), &*outcome.stderr), (3, "ready\n"));
    let left = site.ok("peek q --json").await;
    assert_eq!(left.numbers().len(), 6);
    assert!(left.objects().iter().all(|message| message["deliveries"] == 0));
    assert!(left.numbers().iter().all(|number| !outcome.stdout.contains(&number.to_string())));
}

async fn commands_run_side_by_side(site: &Site) {
    fill(site, 3).await;
    let meeting = site.path("meeting");
    let script =
        format!("echo >> {meeting}; until [ $(wc -l < {meeting}) -eq 3 ]; do sleep 0.05; done");
    site.ok(&format!("consume q --count 3 --concurrency 3 -- sh -c '{script}'")).await;
    assert_eq!(site.queue("q").await["acked"], 3);
}

async fn a_failing_command_is_retried_and_dead_lettered(site: &Site) {
    fill(site, 3).await;
    let script = "case $(cat).$DOTROUTE_ATTEMPT in 1.1|2.*) echo declined >&2; exit 3;; esac";
    let outcome = site.ok(&format!("consume q --count 3 --attempts 2 -- sh -c '{script}'")).await;
    outcome.says("attempt 1 of 2").says("dead letter");
    let letter = site.ok("dead list q --json").await.object();
    assert_eq!((&letter["payload"], &letter["attempts"]), (&json!(2), &json!(2)));
    assert_eq!(letter["reason"], "sh ended with exit status: 3: declined");

    // The grandchild holds standard output open, so this ends only if it is killed too.
    site.ok("dead redrive q").await;
    site.ok("consume q --count 1 --attempts 1 --timeout 0.2 -- sh -c 'sleep 60; true'").await;
    site.ok("dead list q").await.prints("sh timed out after 200ms");

    site.publish(r"a\u0000", [4]).await;
    site.ok("consume q --count 1 --attempts 1 -- true").await.says("NUL");
    site.ok("consume q --idle 0.1 -- true").await;
    let queue = site.queue("q").await;
    assert_eq!((&queue["acked"], &queue["dead"]), (&json!(2), &json!(2)));
}

async fn a_command_that_cannot_work_blames_no_message(site: &Site) {
    site.ok("declare q a").await;
    let mut consumer = site.start("consume q --attempts 1 -- cat").ready().await;
    consumer.close_stdout();
    site.publish("a", 1..=3).await;
    assert_eq!(consumer.finish().await.ok().stderr, "ready\n");
    site.run("consume q --attempts 1 -- ./mistyped").await.fails(1, "cannot run ./mistyped");
    assert_eq!(site.waiting("q").await, [1, 2, 3]);
}

async fn a_signal_lets_the_command_finish_and_a_second_does_not(site: &Site) {
    fill(site, 3).await;
    let go = site.path("go");
    let script = format!("echo began >&2; until [ -e {go} ]; do sleep 0.05; done");
    let stopping = async || {
        let mut consumer = site.start(&format!("consume q -- sh -c '{script}'"));
        consumer.await_stderr("began").await;
        consumer.signal(Signal::TERM);
        consumer.await_stderr("waiting for running commands").await;
        consumer
    };
    let consumer = stopping().await;
    std::fs::write(&go, "").unwrap();
    consumer.finish().await.ok();
    assert_eq!(site.waiting("q").await, [2, 3]);

    std::fs::remove_file(&go).unwrap();
    let consumer = stopping().await;
    consumer.signal(Signal::INT);
    consumer.finish().await.fails(1, "comes again");
    assert_eq!(site.waiting("q").await, [2, 3]);
}

async fn deleting_the_queue_ends_it(site: &Site) {
    for consume in ["consume q", "consume q -- true"] {
        site.ok("declare q a").await;
        let consumer = site.start(consume).ready().await;
        site.ok("delete q --yes").await;
        consumer.finish().await.fails(1, "was deleted");
    }
}
