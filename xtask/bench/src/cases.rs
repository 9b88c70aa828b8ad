//! What is compared with what, and the targets.

use anyhow::{Result, ensure};

use crate::{
    case::{
        Case, Row, Target,
        Target::{Above, AtLeast, AtMost, Under},
    },
    contenders::{Contender, Transport},
    durability::Durability,
    measurements::distance::ROUND_TRIP,
    reading::Metric,
    trial::{DiskTrial, FleetTrial, Index, ServiceTrial, TimeTrial, Trial},
    workload::{MIB, Workload},
};

const AHEAD: Target = Above(1.0);

/// The cases that answer to any of `wanted`, or all of them if there is none.
pub(crate) fn select(wanted: &[String]) -> Result<Vec<Case>> {
    let mut cases: Vec<_> = Transport::ALL.into_iter().flat_map(of_transport).collect();
    cases.extend([
        instructions("pipe", Workload::PIPE, 2_000.0),
        instructions("fan-out", Workload::FAN_OUT, 4_500.0),
        // What version 0.1.0 takes: working by the run must cost nothing where runs are short.
        instructions("short-runs", Workload::SHORT_RUNS, 3_900.0),
    ]);
    cases.extend(disk());
    cases.extend(amqp());
    cases.extend(shards());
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
    let plain = |workload| [throughput(transport, workload, transport.baseline())];
    let large = |payload_bytes| {
        let target = (transport == Transport::Redis).then_some(AtLeast(0.8));
        plain(Workload { payload_bytes, ..Workload::PIPE }).map(|row| row.target(target))
    };
    let mut cases = vec![
        Case::new(group, "pipe", pipe(transport)),
        Case::new(group, "fan-out", fan_out(transport)),
        Case::new(group, "bindings", unrelated_bindings(transport)),
        Case::new(group, "4KiB", large(4096)),
        Case::new(group, "1MiB", large(MIB)),
        Case::new(group, "publishers", plain(Workload { publishers: 4, ..Workload::PIPE })),
        Case::new(group, "backlog", [backlog(transport)]),
        Case::new(group, "queues", [queues(transport)]),
        Case::new(group, "copies", [copies(transport, 1_000), copies(transport, 10_000)]),
    ];
    cases.extend(time(transport));
    cases.extend(fleet(transport));
    cases.extend(service(transport));
    if transport != Transport::Memory {
        let churn = Row::new("p99", Metric::P99Nanoseconds, Trial::PublishUnderChurn(transport));
        let restore = Row::new("1,000 queues", Metric::Nanoseconds, Trial::Restore(transport));
        cases.push(Case::new(
            group,
            "churn",
            [churn.target(AtMost(4.0 * ROUND_TRIP.as_nanos() as f64))],
        ));
        let far = |(detail, consumes)| {
            Row::new(detail, Metric::DeliveriesPerSecond, Trial::Far { transport, consumes })
                .target(AtLeast(50e3))
        };
        cases.push(Case::new(
            group,
            "far",
            [("publish_all", false), ("a consumer", true)].map(far),
        ));
        cases.push(Case::new(group, "restore", [restore.target(Under(2e9))]));
    }
    match transport {
        Transport::Memory => {
            cases.push(Case::new(group, "short-runs", plain(Workload::SHORT_RUNS)))
        }
        Transport::Redis => cases.push(latency(transport, 4.0)),
        Transport::Hub => cases.push(latency(transport, 1.5)),
    }
    cases
}

fn throughput(transport: Transport, workload: Workload, peer: Contender) -> Row {
    let ours = Trial::Throughput(Contender::Dotroute(transport), workload);
    let theirs = Trial::Throughput(peer, workload);
    let detail = if workload.typed { "typed" } else { "" };
    Row::new(detail, Metric::DeliveriesPerSecond, ours).beside(peer.name(), theirs)
}

fn pipe(transport: Transport) -> Vec<Row> {
    let typed = Workload { typed: true, ..Workload::PIPE };
    let against = |peer| throughput(transport, Workload::PIPE, peer);
    match transport {
        Transport::Memory => vec![
            against(Contender::Channels).target(AtLeast(0.38)),
            throughput(transport, typed, Contender::Channels).target(AtLeast(0.55)),
            against(Contender::Ruststream).target(AHEAD),
        ],
        Transport::Redis => vec![
            against(Contender::RedisByHand).target(AtLeast(2.5)),
            against(Contender::RuststreamFred).target(AHEAD),
            against(Contender::Shove).target(AHEAD),
            against(Contender::JetStream).target(AHEAD),
            against(Contender::RabbitMq).target(AHEAD),
        ],
        Transport::Hub => vec![against(Contender::CoreNats).target(AtLeast(0.8))],
    }
}

fn fan_out(transport: Transport) -> Vec<Row> {
    let typed = Workload { typed: true, ..Workload::FAN_OUT };
    let against = |peer| throughput(transport, Workload::FAN_OUT, peer);
    match transport {
        Transport::Memory => vec![
            against(Contender::Channels).target(AtLeast(1.2)),
            throughput(transport, typed, Contender::Channels).target(AtLeast(1.0)),
            against(Contender::Ruststream),
        ],
        Transport::Redis => vec![
            against(Contender::RedisByHand),
            against(Contender::RuststreamFred),
            against(Contender::JetStream).target(AHEAD),
            against(Contender::RabbitMq).target(AHEAD),
        ],
        Transport::Hub => vec![against(Contender::CoreNats).target(AtLeast(1.5))],
    }
}

fn instructions(name: &str, workload: Workload, most: f64) -> Case {
    let of = |contender| Trial::Instructions(contender, workload);
    let row =
        || Row::new("a message", Metric::Instructions, of(Contender::Dotroute(Transport::Memory)));
    let channels = Contender::Channels;
    let rows = [row().target(AtMost(most)), row().beside(channels.name(), of(channels))];
    Case::new("instructions", name, rows)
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
    vec![
        row("10,000 unrelated", 1).target(AtLeast(0.9)),
        row("the same with 10,000 topics", 10_000).target(AtLeast(0.9)),
        // The router cannot remember so many topics, so most publishes go through the matcher.
        row("the same with 100,000 topics", 100_000),
    ]
}

fn backlog(transport: Transport) -> Row {
    let thousands = match transport {
        Transport::Memory => 50,
        Transport::Redis | Transport::Hub => 20,
    };
    let of = |messages| Trial::Backlog { transport, messages };
    Row::new(format!("a message of {thousands}0,000"), Metric::Nanoseconds, of(thousands * 10_000))
        .beside(format!("itself at {thousands},000"), of(thousands * 1_000))
        .target(AtMost(1.0))
}

fn queues(transport: Transport) -> Row {
    let of = |queues| Trial::Queues { transport, queues };
    Row::new("a queue of 1,000", Metric::Nanoseconds, of(1_000))
        .beside("itself at 100", of(100))
        .target(AtMost(1.2))
}

fn copies(transport: Transport, queues: usize) -> Row {
    let of = |queues| Trial::Copies { transport, queues };
    Row::new(format!("a copy to {queues} queues"), Metric::Nanoseconds, of(queues))
        .beside(format!("itself at {}", queues / 10), of(queues / 10))
        .target(AtMost(1.5))
}

fn time(transport: Transport) -> [Case; 5] {
    const MILLION: usize = 1_000_000;
    let of = |trial| Trial::Time(transport, trial);
    let case = |name, row| Case::new(transport.name(), name, [row]);
    let cost = |(name, metric)| {
        Row::new(
            format!("{name} at a million"),
            metric,
            of(TimeTrial::Costs { scheduled: MILLION }),
        )
        .beside("itself at 10,000", of(TimeTrial::Costs { scheduled: 10_000 }))
        .target(AtMost(2.0))
    };
    let costs = [
        ("scheduling", Metric::Scheduling),
        ("cancelling", Metric::Cancelling),
        ("falling due", Metric::FallingDue),
    ];
    let lateness = Row::new("p99", Metric::P99Nanoseconds, of(TimeTrial::Lateness));
    let all_due = Row::new(
        "another client's longest wait",
        Metric::Nanoseconds,
        of(TimeTrial::AllDue { messages: MILLION }),
    );
    let size = Row::new(
        "a message, less its payload",
        Metric::Bytes,
        of(TimeTrial::Size { messages: MILLION / 2 }),
    );
    let tenant = |retrying| of(TimeTrial::Tenant { retrying });
    let tenant = Row::new("beside 10,000 retries", Metric::DeliveriesPerSecond, tenant(10_000))
        .beside("itself with none", tenant(0));
    [
        Case::new(transport.name(), "schedule", costs.map(cost)),
        case("lateness", lateness.target(Under(100e6))),
        case("all-due", all_due.target(AtMost(50e6))),
        case("schedule-size", size.target(Under(400.0))),
        case("healthy", tenant.target(AtLeast(0.8))),
    ]
}

fn fleet(transport: Transport) -> [Case; 5] {
    let (group, of) = (transport.name(), |trial| Trial::Fleet(transport, trial));
    let rate = |detail, trial| Row::new(detail, Metric::DeliveriesPerSecond, of(trial));
    let time = |detail, trial| Row::new(detail, Metric::Nanoseconds, of(trial));
    let partitions = rate("64", FleetTrial::Pipe { partitions: Some(64) })
        .beside("a plain queue", of(FleetTrial::Pipe { partitions: None }));
    let consumers =
        rate("four", FleetTrial::Consumers(4)).beside("one", of(FleetTrial::Consumers(1)));
    let urgent = time("past a million", FleetTrial::Urgent { backlog: 1_000_000 });
    let limited =
        [AtLeast(95.0), AtMost(105.0)].map(|bound| rate("100/s", FleetTrial::Rate).target(bound));
    let suspects = [("handler", None), ("batches", Some(100))]
        .map(|(detail, batch)| time(detail, FleetTrial::Suspects { batch }).target(Under(2e9)));
    [
        Case::new(group, "partitions", [partitions.target(AtLeast(0.5))]),
        Case::new(group, "consumers", [consumers.target(AtLeast(3.5))]),
        Case::new(group, "urgent", [urgent]),
        Case::new(group, "rate", limited),
        Case::new(group, "suspects", suspects),
    ]
}

fn service(transport: Transport) -> [Case; 3] {
    let (group, of) = (transport.name(), |trial| Trial::Service(transport, trial));
    let rate = |detail, trial, least| {
        Row::new(detail, Metric::DeliveriesPerSecond, of(trial))
            .beside("handle", of(ServiceTrial::Handle))
            .target(AtLeast(least))
    };
    let mut request = Row::new("p50", Metric::P50Nanoseconds, of(ServiceTrial::Request));
    if transport != Transport::Memory {
        let target = (transport == Transport::Hub).then_some(AtMost(2.0));
        request = request.beside(Contender::CoreNats.name(), Trial::NatsRequest).target(target);
    }
    let growth = Row::new("growth a request", Metric::Bytes, of(ServiceTrial::TimedOutRequests));
    [
        Case::new(
            group,
            "handlers",
            [rate("on", ServiceTrial::On, 0.85), rate("handle_batch", ServiceTrial::Batches, 1.0)],
        ),
        Case::new(group, "request", [request]),
        Case::new(group, "timeouts", [growth.target(Under(1.0))]),
    ]
}

fn disk() -> [Case; 5] {
    use Contender::*;
    use Durability::{PowerCut, Process};
    let pipe = |detail, ours, peer: Contender| {
        let of = |contender| Trial::Throughput(contender, Workload::PIPE);
        Row::new(detail, Metric::DeliveriesPerSecond, of(ours)).beside(peer.name(), of(peer))
    };
    let normal = [
        pipe("hub", DurableHub(Process), JetStreamOnFile).target(AtLeast(2.0)),
        pipe("file://", File(Process), JetStreamOnFile),
    ];
    let full = [
        pipe("hub", DurableHub(PowerCut), DurableRabbitMq).target(AHEAD),
        pipe("hub", DurableHub(PowerCut), SyncedRedisByHand).target(AHEAD),
        pipe("hub", DurableHub(PowerCut), OnSyncedRedis).target(AHEAD),
        pipe("file://", File(PowerCut), DurableRabbitMq),
    ];
    let single = [Process, PowerCut].map(|it| {
        [("file://", DiskTrial::Publish), ("hub", DiskTrial::HubPublish)].map(|(name, trial)| {
            Row::new(
                format!("{name}, {}, p50", it.sync()),
                Metric::P50Nanoseconds,
                Trial::Disk(it, trial),
            )
            .beside("a SQLite insert", Trial::Disk(it, DiskTrial::BareInsert))
        })
    });
    let of = |messages| Trial::Disk(PowerCut, DiskTrial::Backlog { messages });
    let opening = || Row::new("opening a million", Metric::Nanoseconds, of(1_000_000));
    let backlog = [
        opening().target(Under(3e9)),
        opening().beside("itself at 100,000", of(100_000)).target(AtMost(12.0)),
        Row::new("left once drained", Metric::Bytes, of(1_000_000))
            .target(Under(20.0 * MIB as f64)),
    ];
    let steady = Row::new("growth", Metric::Bytes, Trial::Disk(PowerCut, DiskTrial::Steady));
    [
        Case::new("disk", "normal", normal),
        Case::new("disk", "full", full),
        Case::new("disk", "single", Vec::from_iter(single.into_iter().flatten())),
        Case::new("disk", "backlog", backlog),
        Case::new("disk", "steady", [steady.target(Under(MIB as f64))]),
    ]
}

fn amqp() -> [Case; 3] {
    let pairs = [
        ("memory", Contender::Gateway(None), Contender::RabbitMq),
        (
            "file://, full",
            Contender::Gateway(Some(Durability::PowerCut)),
            Contender::DurableRabbitMq,
        ),
        (
            "file://, normal",
            Contender::Gateway(Some(Durability::Process)),
            Contender::DurableRabbitMq,
        ),
    ];
    let rows = |metric, of: fn(Contender) -> Trial, target| {
        pairs.map(|(detail, ours, peer)| {
            Row::new(detail, metric, of(ours)).beside(peer.name(), of(peer)).target(target)
        })
    };
    let costs = [
        ("starting", Metric::Nanoseconds),
        ("idle", Metric::Bytes),
        ("with 1,000 connections", Metric::BytesWithConnections),
    ];
    let cost = |(detail, metric)| {
        Row::new(detail, metric, Trial::Gateway).beside("RabbitMQ", Trial::RabbitMq)
    };
    let pipe = |contender| Trial::Throughput(contender, Workload::PIPE);
    [
        Case::new("amqp", "pipe", rows(Metric::DeliveriesPerSecond, pipe, AtLeast(2.0))),
        Case::new("amqp", "p50", rows(Metric::P50Nanoseconds, Trial::Latency, AtMost(1.0))),
        Case::new("amqp", "server", costs.map(cost)),
    ]
}

fn shards() -> [Case; 3] {
    let of = |masters| Trial::Shards { masters, shards: masters };
    let row = |what, metric, masters| {
        Row::new(format!("{what}, {masters} masters"), metric, of(masters))
            .beside("one master", of(1))
    };
    let mut time = vec![
        row("the busiest master", Metric::BusiestServer, 3).target(AtMost(0.45)),
        row("the busiest master", Metric::BusiestServer, 6).target(AtMost(0.25)),
    ];
    let others = [
        ("all masters", Metric::AllServers),
        ("the client", Metric::Client),
        ("a second of an idle client", Metric::IdleClient),
    ];
    time.extend(
        others.into_iter().flat_map(|(what, metric)| [3, 6].map(|it| row(what, metric, it))),
    );
    let balance = [
        ("least memory", Metric::LeastMemoryShare, AtLeast(0.25)),
        ("most memory", Metric::GreatestMemoryShare, AtMost(0.4)),
        ("least script time", Metric::LeastScriptShare, AtLeast(0.25)),
        ("most script time", Metric::GreatestScriptShare, AtMost(0.4)),
    ];
    let balance = balance.map(|(what, metric, target)| {
        Row::new(what, metric, Trial::Shards { masters: 3, shards: 6 }).target(target)
    });
    let latency = Row::new("p50", Metric::P50Nanoseconds, Trial::ShardLatency(6))
        .beside("one shard", Trial::ShardLatency(1));
    [
        Case::new("shards", "time", time),
        Case::new("shards", "balance", balance),
        Case::new("shards", "latency", [latency]),
    ]
}

fn latency(transport: Transport, most: f64) -> Case {
    let peer = transport.baseline();
    let row = |detail, metric| {
        Row::new(detail, metric, Trial::Latency(Contender::Dotroute(transport)))
            .beside(peer.name(), Trial::Latency(peer))
    };
    let rows = [
        row("p50", Metric::P50Nanoseconds).target(AtMost(most)),
        row("p99", Metric::P99Nanoseconds),
    ];
    Case::new(transport.name(), "latency", rows)
}

fn matcher(patterns: usize, most: f64) -> Case {
    let of = |index| Trial::Matching { index, patterns };
    let time = || Row::new("a topic", Metric::Nanoseconds, of(Index::Dotroute));
    let mut rows = vec![
        time().beside("HashMap lookup", of(Index::HashMap)).target(AtMost(most)),
        time().beside("zenoh-keyexpr", of(Index::Zenoh)),
    ];
    if patterns == 1_000_000 {
        let size = || Row::new("size", Metric::Bytes, of(Index::Dotroute));
        rows.push(size().target(AtMost(300.0 * MIB as f64)));
        rows.push(size().beside("zenoh-keyexpr", of(Index::Zenoh)));
    }
    Case::new("matcher", patterns, rows)
}

fn footprint() -> Case {
    let row = |detail, trial, bound| Row::new(detail, Metric::Bytes, trial).target(Under(bound));
    let rows = [
        row("an idle subscription", Trial::IdleSubscriptions, 4096.0),
        row("a queued message, less its payload", Trial::QueuedMessages, 200.0),
        // The smallest allocation that could leak is many times this.
        row("growth a subscribe and unsubscribe", Trial::Churn, 1.0),
    ];
    Case::new("footprint", "bytes", rows)
}
