//! What is compared with what, and the targets.

use anyhow::{Result, ensure};
use serde::Serialize;

use self::Target::{Above, AtLeast, AtMost, Under};
use crate::{
    contenders::{Contender, Transport},
    measurements::matching::Index,
    trial::{Metric, Trial},
    workload::{MIB, Workload},
};

/// Rows whose trials take turns, so that they meet the same machine.
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) rows: Vec<Row>,
}

pub(crate) struct Row {
    /// What sets it apart from the other rows of its case, if not its peer.
    pub(crate) detail: String,
    pub(crate) metric: Metric,
    pub(crate) ours: Trial,
    pub(crate) peer: Option<(String, Trial)>,
    pub(crate) target: Option<Target>,
}

/// A bound on our figure divided by the peer's, or without a peer on our figure itself.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    AtLeast(f64),
    Above(f64),
    AtMost(f64),
    Under(f64),
}

const AHEAD: Target = Above(1.0);

impl Target {
    pub(crate) fn is_met_by(self, figure: f64) -> bool {
        match self {
            AtLeast(bound) => figure >= bound,
            Above(bound) => figure > bound,
            AtMost(bound) => figure <= bound,
            Under(bound) => figure < bound,
        }
    }
}

impl Row {
    fn new(detail: impl Into<String>, metric: Metric, ours: Trial) -> Self {
        Self { detail: detail.into(), metric, ours, peer: None, target: None }
    }

    fn beside(self, name: impl Into<String>, peer: Trial) -> Self {
        Self { peer: Some((name.into(), peer)), ..self }
    }

    fn aim(self, target: impl Into<Option<Target>>) -> Self {
        Self { target: target.into(), ..self }
    }
}

impl Case {
    fn new(group: &str, name: impl std::fmt::Display, rows: impl Into<Vec<Row>>) -> Self {
        Self { name: format!("{group}/{name}"), rows: rows.into() }
    }

    fn answers_to(&self, wanted: &str) -> bool {
        let mut names = self.name.split('/').chain([self.name.as_str()]);
        names.any(|name| name.eq_ignore_ascii_case(wanted))
    }
}

/// The cases that answer to any of `wanted`, or all of them if there is none.
pub(crate) fn select(wanted: &[String]) -> Result<Vec<Case>> {
    let mut cases: Vec<_> = Transport::ALL.into_iter().flat_map(of_transport).collect();
    cases.extend([matcher(100, 4.0), matcher(10_000, 4.0), matcher(1_000_000, 10.0), footprint()]);
    for name in wanted {
        let is_known = cases.iter().any(|case| case.answers_to(name));
        ensure!(is_known, "there is no case {name:?}; `--list` names them");
    }
    cases.retain(|case| wanted.is_empty() || wanted.iter().any(|name| case.answers_to(name)));
    Ok(cases)
}

fn of_transport(transport: Transport) -> Vec<Case> {
    let group = transport.name();
    let plain = |workload| [race(transport, workload, transport.baseline())];
    let mut cases = vec![
        Case::new(group, "pipe", pipe(transport)),
        Case::new(group, "fan-out", fan_out(transport)),
        Case::new(group, "bindings", unrelated_bindings(transport)),
        Case::new(group, "4KiB", plain(Workload { payload_bytes: 4096, ..Workload::PIPE })),
        Case::new(group, "1MiB", plain(Workload { payload_bytes: MIB, ..Workload::PIPE })),
        Case::new(group, "publishers", plain(Workload { publishers: 4, ..Workload::PIPE })),
        Case::new(group, "backlog", [backlog(transport)]),
        Case::new(group, "queues", [queues(transport)]),
    ];
    match transport {
        Transport::Memory => {}
        Transport::Redis => cases.push(latency(transport, 3.0)),
        Transport::Hub => cases.push(latency(transport, 1.5)),
    }
    cases
}

fn race(transport: Transport, workload: Workload, peer: Contender) -> Row {
    let ours = Trial::Throughput(Contender::Dotroute(transport), workload);
    let theirs = Trial::Throughput(peer, Workload { typed: false, ..workload });
    let detail = if workload.typed { "typed" } else { "" };
    Row::new(detail, Metric::DeliveriesPerSecond, ours).beside(peer.name(), theirs)
}

fn pipe(transport: Transport) -> Vec<Row> {
    let typed = Workload { typed: true, ..Workload::PIPE };
    let against = |peer| race(transport, Workload::PIPE, peer);
    match transport {
        Transport::Memory => vec![
            against(Contender::Channels).aim(AtLeast(0.5)),
            race(transport, typed, Contender::Channels).aim(AtLeast(0.4)),
            against(Contender::Ruststream).aim(AHEAD),
        ],
        Transport::Redis => vec![
            against(Contender::RedisByHand).aim(AtLeast(0.6)),
            against(Contender::RuststreamFred).aim(AHEAD),
            against(Contender::Shove).aim(AHEAD),
            against(Contender::JetStream).aim(AHEAD),
            against(Contender::RabbitMq).aim(AHEAD),
        ],
        Transport::Hub => vec![against(Contender::CoreNats).aim(AtLeast(0.5))],
    }
}

fn fan_out(transport: Transport) -> Vec<Row> {
    let typed = Workload { typed: true, ..Workload::FAN_OUT };
    let against = |peer| race(transport, Workload::FAN_OUT, peer);
    match transport {
        Transport::Memory => vec![
            against(Contender::Channels).aim(AtLeast(1.5)),
            race(transport, typed, Contender::Channels).aim(AtLeast(1.0)),
            against(Contender::Ruststream),
        ],
        Transport::Redis => vec![
            against(Contender::RedisByHand),
            against(Contender::RuststreamFred),
            against(Contender::JetStream).aim(AHEAD),
            against(Contender::RabbitMq).aim(AHEAD),
        ],
        Transport::Hub => vec![against(Contender::CoreNats).aim(AtLeast(1.0))],
    }
}

fn unrelated_bindings(transport: Transport) -> Vec<Row> {
    let row = |label, topics| {
        let with = |unrelated_bindings| {
            let workload = Workload { unrelated_bindings, topics, ..Workload::PIPE };
            Trial::Throughput(Contender::Dotroute(transport), workload)
        };
        Row::new(label, Metric::DeliveriesPerSecond, with(10_000))
            .beside("itself with none", with(0))
    };
    // The router cannot remember so many topics, so each publish goes through the matcher.
    vec![row("10,000 unrelated", 1).aim(AtLeast(0.9)), row("the same with 10,000 topics", 10_000)]
}

fn backlog(transport: Transport) -> Row {
    let thousands = match transport {
        Transport::Memory => 50,
        Transport::Redis | Transport::Hub => 20,
    };
    let of = |messages| Trial::Backlog { transport, messages };
    Row::new(format!("a message of {thousands}0,000"), Metric::Nanoseconds, of(thousands * 10_000))
        .beside(format!("itself at {thousands},000"), of(thousands * 1_000))
        .aim(AtMost(1.0))
}

fn queues(transport: Transport) -> Row {
    let of = |queues| Trial::Queues { transport, queues };
    Row::new("a queue of 1,000", Metric::Nanoseconds, of(1_000))
        .beside("itself at 100", of(100))
        .aim(AtMost(1.0))
}

fn latency(transport: Transport, most: f64) -> Case {
    let peer = transport.baseline();
    let row = |detail, metric| {
        Row::new(detail, metric, Trial::Latency(Contender::Dotroute(transport)))
            .beside(peer.name(), Trial::Latency(peer))
    };
    let rows =
        [row("p50", Metric::P50Nanoseconds).aim(AtMost(most)), row("p99", Metric::P99Nanoseconds)];
    Case::new(transport.name(), "latency", rows)
}

fn matcher(patterns: usize, most: f64) -> Case {
    let of = |index| Trial::Matching { index, patterns };
    let time = || Row::new("a topic", Metric::Nanoseconds, of(Index::Dotroute));
    let mut rows = vec![
        time().beside("HashMap lookup", of(Index::HashMap)).aim(AtMost(most)),
        time().beside("zenoh-keyexpr", of(Index::Zenoh)),
    ];
    if patterns == 1_000_000 {
        let size = || Row::new("size", Metric::Bytes, of(Index::Dotroute));
        rows.push(size().aim(AtMost(300.0 * MIB as f64)));
        rows.push(size().beside("zenoh-keyexpr", of(Index::Zenoh)));
    }
    Case::new("matcher", patterns, rows)
}

fn footprint() -> Case {
    let row = |detail, trial, bound| Row::new(detail, Metric::Bytes, trial).aim(Under(bound));
    let rows = [
        row("an idle subscription", Trial::IdleSubscriptions, 4096.0),
        row("a queued message, less its payload", Trial::QueuedMessages, 200.0),
        // The smallest allocation that could leak is many times this.
        row("growth a subscribe and unsubscribe", Trial::Churn, 1.0),
    ];
    Case::new("footprint", "bytes", rows)
}
