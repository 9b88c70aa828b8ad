//! A broker that is saved and loaded again and again must answer as one that never stops.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{Journal, Loader, MemoryTables, Opening, Table};
use crate::{
    ContentType, Declaration, Envelope, Failure, Headers, MessageId, OnExpiry, Overflow, QueueName,
    QueueSpec, QueueStats,
    broker::{Broker, DiskReading, Now, SessionId},
    exchange::operating::Progress,
    limits,
    transport::{
        Answer, Batch, Command, ConsumerSpec, Deferral, Outcome, Publication, Query, RawDelivery,
        Run, Settings, Timing, Verdict, Window,
    },
};

const QUEUES: [&str; 4] = ["plain", "partitioned", "ranked", "small"];

fn name(queue: usize) -> QueueName {
    QUEUES[queue].parse().unwrap()
}

fn declaration(queue: usize, ttl: Option<Duration>) -> Declaration {
    let mut spec = QueueSpec { ttl, ..QueueSpec::default() };
    spec.bindings.extend(["all", QUEUES[queue]].map(|it| it.parse().unwrap()));
    match queue {
        0 => {}
        1 => spec.partitions = Some(3),
        2 => (spec.priorities, spec.on_expiry) = (Some(3), Some(OnExpiry::Drop)),
        _ => (spec.capacity, spec.overflow) = (Some(9), Some(Overflow::DropOldest)),
    }
    Declaration::new(name(queue), spec)
}

fn publication(id: &str, topic: &str) -> Publication {
    let (topic, payload) = (topic.parse().unwrap(), id.to_owned().into());
    let (id, kind) = (MessageId::new(id).unwrap(), ContentType::BYTES);
    Publication::new(
        Envelope::new(id, topic, 1.into(), kind, Headers::new(), payload).unwrap(),
        None,
    )
}

/// A broker with one client, and with a store unless it is the model.
struct Side {
    broker: Broker,
    store: Option<(Journal, MemoryTables)>,
    session: SessionId,
    now: Now,
    sequence: u64,
    held: [Vec<RawDelivery>; QUEUES.len()],
}

fn load(tables: &MemoryTables, now: Now) -> crate::Result<(Broker, Journal)> {
    let mut loader = Loader::new(None, Opening::Hub);
    tables.iter().try_for_each(|(&(table, id), body)| loader.add(table, id, body))?;
    let (mut broker, journal) = loader.finish(now, MessageId::generate().to_string())?;
    broker.measure_store(DiskReading::unlimited());
    Ok((broker, journal))
}

fn settings() -> Settings {
    Settings::default().with("client", "the same").unwrap()
}

impl Side {
    fn new(is_durable: bool) -> Self {
        let now = Now { instant: Instant::now(), wall: 1_000_000.into() };
        let (mut broker, store) = match load(&MemoryTables::new(), now).unwrap() {
            (broker, journal) if is_durable => (broker, Some((journal, MemoryTables::new()))),
            _ => (Broker::new(None), None),
        };
        let session = broker.open_session(now.instant, settings()).unwrap();
        Self { broker, store, session, now, sequence: 0, held: Default::default() }
    }

    fn commit(&mut self) {
        if let Some((journal, tables)) = &mut self.store
            && let Some(changes) = self.broker.take_changes(self.now)
        {
            journal.write(changes, tables).unwrap();
        }
    }

    fn restart(&mut self) {
        self.commit();
        match &mut self.store {
            Some((journal, tables)) => (self.broker, *journal) = load(tables, self.now).unwrap(),
            None => self.broker.clear_session(self.now.wall, self.session),
        }
        self.session = self.broker.open_session(self.now.instant, settings()).unwrap();
        self.held = Default::default();
    }

    fn publish(&mut self, messages: Vec<Publication>) -> crate::Result<String> {
        self.sequence += 1;
        let batch = Batch { sequence: self.sequence, messages, ..Batch::default() };
        self.broker
            .publish(self.now.wall, self.session, (&batch).into())
            .map(|it| format!("{it:?}"))
    }

    fn trade(&mut self, queue: usize, outcomes: &[Outcome], messages: usize) -> String {
        let (id, outcomes) = (queue as u64, outcomes.iter().cloned().collect());
        let attach = ConsumerSpec::new(name(queue), id, "reader".to_owned());
        let window = Window::of(messages);
        let lease = |broker: &mut Broker| {
            broker.lease(self.now.wall, self.session, id, &outcomes, window).unwrap()
        };
        let leased = lease(&mut self.broker).or_else(|| {
            self.held[queue].clear();
            self.broker.consume(self.session, &attach).ok().and_then(|_| lease(&mut self.broker))
        });
        let new =
            Vec::from_iter(leased.iter().flat_map(|it| &it.runs).flat_map(Run::to_deliveries));
        let shown =
            new.iter().map(|it| format!("{} {} {:?}", it.message.id(), it.deliveries, it.history));
        let shown = String::from_iter(shown);
        self.held[queue].extend(new);
        shown
    }

    fn manage(&mut self, command: &Command) -> String {
        let progress = &mut Progress::default();
        format!("{:?}", self.broker.manage(self.now.wall, self.session, command, progress))
    }

    fn inspect(&mut self, query: &Query) -> Option<Answer> {
        self.broker.inspect(self.now.wall, self.session, query).ok()
    }

    fn queues(&mut self) -> Vec<QueueStats> {
        let Some(Answer::Stats(stats)) = self.inspect(&Query::Stats) else { panic!("no stats") };
        stats.queues
    }

    /// All that a client can see, but for tags, which may start anew.
    fn describe(&mut self) -> String {
        let mut text = String::new();
        for mut stats in self.queues() {
            let (queue, limit) = (stats.name.clone(), limits::BATCH_MESSAGES);
            (stats.consumers, stats.retry_reason) = Default::default();
            text += &format!("{stats:?}\n");
            for query in [
                Query::Peek { queue: queue.clone(), after: None, limit },
                Query::Scheduled { queue: queue.clone(), after: None, limit },
                Query::DeadLetters { queue, after: 0, limit },
            ] {
                text.extend(match self.inspect(&query) {
                    Some(Answer::Peek(all)) => Vec::from_iter(
                        all.iter().map(|it| format!("{:?}", (&it.message, it.deliveries))),
                    ),
                    Some(Answer::Scheduled(all)) => Vec::from_iter(
                        all.iter().map(|it| format!("{:?}", (&it.message, it.due(), &it.failure))),
                    ),
                    other => vec![format!("{other:?}")],
                });
            }
        }
        text
    }

    fn random_message(rng: &mut Rng, topic: &str, is_timed: bool) -> Publication {
        let mut one = publication(&format!("m{}", rng.u32(..300)), topic);
        one.message = one.message.with_priority(rng.u8(..3));
        let mut time = |cases| (rng.u8(..cases) == 0).then(|| Duration::from_secs(rng.u64(1..40)));
        let timing = Timing { delay: time(2), ttl: time(3), once: time(2), ..Timing::default() };
        one.timing = is_timed.then(|| Box::new(timing));
        one
    }

    fn settle_some(&mut self, queue: usize, rng: &mut Rng) -> String {
        let count = rng.usize(..=self.held[queue].len());
        let (first, failure) =
            (rng.usize(..=self.held[queue].len() - count), Failure::new("no", 2));
        let verdict = match rng.u8(..8) {
            0 => Verdict::Release,
            1 => Verdict::Abandon,
            2 => Verdict::DeadLetter(Box::new(failure)),
            3 => Verdict::Defer(Box::new(Deferral::new(Duration::from_secs(5), Some(&failure)))),
            _ => Verdict::Ack,
        };
        let settled = self.held[queue].drain(first..first + count);
        let outcomes = Vec::from_iter(settled.map(|it| Outcome::new(it.tag, verdict.clone())));
        self.trade(queue, &outcomes, rng.usize(..40))
    }

    fn take_step(&mut self, rng: &mut Rng, ttl: Option<Duration>) -> String {
        self.now.wall = self.now.wall.plus(Duration::from_millis(rng.u64(1..900)));
        self.broker.advance_all(self.now.wall);
        let (queue, ids) =
            (rng.usize(..QUEUES.len()), rng.bool().then(|| vec![rng.u64(..20), rng.u64(..20)]));
        match rng.u8(..50) {
            0..3 => {
                format!("{:?}", self.broker.declare(self.session, &declaration(queue, ttl)))
            }
            3..15 => {
                let (topic, is_timed) =
                    (if rng.bool() { "all" } else { QUEUES[queue] }, rng.bool());
                let messages =
                    (0..rng.u8(1..24)).map(|_| Self::random_message(rng, topic, is_timed));
                self.publish(messages.collect()).unwrap()
            }
            15 => self.manage(&Command::Purge(name(queue))),
            16 if rng.bool() => self.manage(&Command::Delete(name(queue))),
            17 => self.manage(&Command::Redrive { queue: name(queue), ids }),
            18 => self.manage(&Command::PurgeDead { queue: name(queue), ids }),
            19 => self.manage(&Command::Pause { queue: name(queue), paused: rng.u8(..4) == 0 }),
            20 => self
                .manage(&Command::Unbind { queue: name(queue), pattern: "all".parse().unwrap() }),
            21..24 => self
                .manage(&Command::Cancel(MessageId::new(&format!("m{}", rng.u32(..300))).unwrap())),
            24..26 => {
                self.restart();
                self.describe()
            }
            26..34 => {
                self.commit();
                String::new()
            }
            _ => self.settle_some(queue, rng),
        }
    }

    fn rows(&self, table: Table) -> usize {
        self.store.iter().flat_map(|(_, tables)| tables.keys()).filter(|it| it.0 == table).count()
    }
}

#[test]
fn restarts_change_nothing_and_leave_no_row_behind() {
    for seed in 0..12 {
        let (mut durable, mut model) = (Side::new(true), Side::new(false));
        let (mut rng, mut same) = (Rng::with_seed(seed), Rng::with_seed(seed));
        let ttl = (seed % 3 == 0).then_some(Duration::from_secs(30));
        for step in 0..500 {
            assert_eq!(
                durable.take_step(&mut rng, ttl),
                model.take_step(&mut same, ttl),
                "seed {seed}, step {step}"
            );
        }
        (0..QUEUES.len()).for_each(|queue| drop(durable.manage(&Command::Delete(name(queue)))));
        durable.broker.end_session(durable.now.wall, durable.session);
        durable.commit();
        assert_eq!(
            [Table::Messages, Table::Records].map(|it| durable.rows(it)),
            [0, 2],
            "seed {seed}"
        );
    }
}

fn with_queues() -> Side {
    let mut side = Side::new(true);
    for queue in 0..QUEUES.len() {
        side.broker.declare(side.session, &declaration(queue, None)).unwrap();
    }
    side
}

#[test]
fn a_message_is_stored_once_wherever_its_copies_go() {
    let mut side = with_queues();
    side.publish(vec![publication("m", "all")]).unwrap();
    let failure = Failure::new("no", 1);
    let deferral = Box::new(Deferral::new(Duration::from_secs(60), None));
    for (queue, verdict) in
        [Verdict::DeadLetter(failure.into()), Verdict::Defer(deferral)].into_iter().enumerate()
    {
        side.restart();
        side.trade(queue, &[], 1);
        side.commit();
        side.trade(queue, &[Outcome::new(side.held[queue][0].tag, verdict)], 0);
    }
    side.restart();
    let copies = side.queues().iter().map(|it| it.ready + it.scheduled + it.dead).sum::<u64>();
    assert_eq!((copies, side.rows(Table::Messages)), (4, 1));
}

#[test]
fn a_message_that_kills_the_process_becomes_a_dead_letter() {
    let mut side = with_queues();
    side.publish(vec![publication("killer", "plain")]).unwrap();
    for delivery in 1..=limits::MAX_DELIVERIES {
        assert_eq!(side.trade(0, &[], 1), format!("killer {delivery} None"));
        side.restart();
    }
    side.restart();
    let plain = side.queues().into_iter().find(|it| it.name == *"plain").unwrap();
    assert_eq!((plain.ready, plain.dead), (0, 1));
}

#[test]
fn a_batch_that_comes_again_after_a_restart_is_not_stored_twice() {
    let mut side = with_queues();
    let first = side.publish(vec![publication("m", "plain")]).unwrap();
    side.restart();
    side.sequence -= 1;
    assert_eq!(side.publish(vec![publication("m", "plain")]).unwrap(), first);
    assert_eq!(side.broker.depth(), 1);
}

#[test]
fn publishes_are_held_until_the_private_queues_are_back_or_their_time_is_over() {
    for comes_back in [true, false] {
        let mut side = with_queues();
        let private = Declaration { queue: "~mine".parse().unwrap(), ..declaration(0, None) };
        side.broker.declare(side.session, &private).unwrap();
        side.restart();
        side.restart();
        assert!(side.publish(vec![publication("m", "plain")]).is_err());
        if comes_back {
            side.broker.advance(side.now.wall, side.session);
            side.broker.declare(side.session, &private).unwrap();
        } else {
            side.now.wall = side.now.wall.plus(limits::TIME_TO_RETURN);
        }
        side.publish(vec![publication("m", "plain")]).unwrap();
        side.broker.forget_lapsed(side.now);
        side.restart();
        assert_eq!(side.publish(vec![publication("m", "plain")]).is_err(), comes_back);
    }
}

#[test]
fn without_room_failures_and_expiry_wait_and_acknowledgements_do_not() {
    let mut side = with_queues();
    side.broker.declare(side.session, &declaration(0, Some(Duration::from_secs(1)))).unwrap();
    side.publish(vec![publication("m", "all")]).unwrap();
    side.trade(1, &[], 1);
    side.broker.measure_store(DiskReading::default());
    let (now, tag) = (side.now.wall.plus(Duration::from_secs(2)), side.held[1][0].tag);
    let settled =
        [Verdict::DeadLetter(Failure::new("no", 1).into()), Verdict::Ack].map(|verdict| {
            let outcomes = [Outcome::new(tag, verdict)].into_iter().collect();
            side.broker.lease(now, side.session, 1, &outcomes, Window::default()).is_ok()
        });
    assert_eq!(
        (settled, side.broker.dead_letters(), side.broker.next_deadline()),
        ([false, true], 0, None)
    );
    side.broker.measure_store(DiskReading::unlimited());
    side.broker.advance_all(now);
    assert_eq!(side.broker.dead_letters(), 1);
}

#[test]
fn a_missing_row_is_found() {
    let mut side = with_queues();
    side.publish(vec![publication("m", "all")]).unwrap();
    side.commit();
    let (_, tables) = side.store.unwrap();
    let is_missed = |row: &&(Table, u64)| {
        let mut rest = tables.clone();
        rest.remove(row);
        load(&rest, side.now).is_err()
    };
    // Without the earlier epochs and the client's answers, it is still consistent.
    assert_eq!(tables.keys().filter(is_missed).count(), tables.len() - 2);
}
