//! The manual's alerts, and the metrics that they read, when the backend loses state.

use std::{env, fs, process::Command};

use anyhow::{Context, Result, ensure};
use dotroute::{Hub, metrics::Metrics};
use dotroute_testkit::eventually;

const MANUAL: &str = include_str!("../../docs/monitoring.md");

const CASES: &str = r#"
rule_files: [rules.yaml]
tests:
  - name: counts that roll back
    interval: 1m
    input_series:
      - { series: 'dotroute_unrouted_total{instance="a"}', values: 100x6 90x3 91 }
      - { series: 'dotroute_state_lost_total{instance="a"}', values: 0x6 1x4 }
    alert_rule_test:
      - { eval_time: 6m, alertname: DotrouteStateLost, exp_alerts: [] }
      - { eval_time: 8m, alertname: DotrouteUnrouted, exp_alerts: [] }
      - eval_time: 8m
        alertname: DotrouteStateLost
        exp_alerts:
          - exp_annotations: { summary: "The backend lost state, so queued messages may be gone." }
      - eval_time: 11m
        alertname: DotrouteUnrouted
        exp_alerts:
          - exp_annotations: { summary: "Messages match no queue. `dotroute stats` names their topics." }
  - name: old messages
    interval: 1m
    input_series:
      - { series: 'dotroute_queue_oldest_age_seconds{instance="a", queue="stuck"}', values: 0+60x9 }
      - { series: 'dotroute_queue_paused{instance="a", queue="stuck"}', values: 0x9 }
      - { series: 'dotroute_queue_oldest_age_seconds{instance="a", queue="paused"}', values: 0+60x9 }
      - { series: 'dotroute_queue_paused{instance="a", queue="paused"}', values: 1x9 }
    alert_rule_test:
      - { eval_time: 5m, alertname: DotrouteQueueStuck, exp_alerts: [] }
      - eval_time: 8m
        alertname: DotrouteQueueStuck
        exp_alerts:
          - exp_labels: { queue: stuck }
            exp_annotations: { summary: "A message has been in stuck for over five minutes." }
  - name: a shard's outage
    interval: 1m
    input_series:
      - { series: 'dotroute_shard_up{instance="a", shard="0"}', values: 1x5 }
      - { series: 'dotroute_shard_up{instance="a", shard="1"}', values: 1 0 1 0 0 0 }
    alert_rule_test:
      - { eval_time: 2m, alertname: DotrouteShardDown, exp_alerts: [] }
      - eval_time: 5m
        alertname: DotrouteShardDown
        exp_alerts:
          - exp_labels: { shard: "1" }
            exp_annotations: { summary: "Shard 1 does not answer, so its queues have no metrics." }
  - name: an outage
    interval: 1m
    input_series:
      - { series: 'dotroute_up{instance="a"}', values: 1 0 1 0 0 0 }
    alert_rule_test:
      - { eval_time: 2m, alertname: DotrouteUnreachable, exp_alerts: [] }
      - eval_time: 5m
        alertname: DotrouteUnreachable
        exp_alerts:
          - exp_labels: { instance: a }
            exp_annotations: { summary: "The exchange does not answer, so the other alerts cannot fire." }
"#;

#[test]
#[ignore = "needs promtool: run `cargo xtask test`"]
fn each_alert_fires_for_its_own_cause() -> Result<()> {
    let rules = MANUAL.split("```yaml\n").find(|block| block.starts_with("groups:"));
    let rules =
        rules.and_then(|block| block.split("```").next()).context("the manual has no rules")?;
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        ensure!(CASES.contains(&format!("alertname: {alert}\n")), "{alert} has no case");
    }
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("rules.yaml"), rules)?;
    fs::write(directory.path().join("cases.yaml"), CASES)?;
    let mut promtool = Command::new(env::var_os("DOTROUTE_PROMTOOL").unwrap_or("promtool".into()));
    let output = promtool.args(["test", "rules", "cases.yaml"]).current_dir(&directory).output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{said}");
    Ok(())
}

#[tokio::test]
async fn no_counter_falls_and_the_loss_is_counted() -> Result<()> {
    let hub = Hub::builder().listen("127.0.0.1:0").start().await?;
    let url = hub.url();
    let bus = dotroute::connect(&url).await?;
    let metrics = Metrics::new(bus.clone());
    bus.queue("jobs").bind("job").declare().await?;
    bus.publish_all([("job", &1), ("job", &2), ("jbo", &3)]).await;
    assert!(metrics.render().await.contains("dotroute_state_lost_total 0\n"));

    hub.shutdown().await;
    let _hub = Hub::builder().listen(url).start().await?;
    let mut text = String::new();
    let is_restored = async || {
        text = metrics.render().await;
        Ok(text.contains(r#"dotroute_queue_ready_messages{queue="jobs"} 0"#))
    };
    eventually("the queue to be restored", is_restored).await?;
    let enqueued = r#"queue_enqueued_total{queue="jobs"} 2"#;
    for line in ["state_lost_total 1", "unrouted_total 1", "published_total 3", enqueued] {
        assert!(text.contains(&format!("dotroute_{line}\n")), "no `{line}` in:\n{text}");
    }
    Ok(())
}
