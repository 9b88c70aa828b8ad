//! A seeded simulation: one client, shards that go down and lose answers, and bindings that change.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{CheckStep, Publishers};
use crate::{
    Error, ErrorKind, Outgoing, QueueName, QueueSpec, Receipt, Result,
    connection::{Connected, Status},
    exchange::Router,
    publisher::{Caller, PublisherStep},
    transport::{
        Batch, Capabilities, Routing,
        shards::{BindingChanges, shard_of},
    },
};

const SHARDS: usize = 3;
const TIMEOUT: Duration = Duration::from_millis(400);
const TOPICS: [&str; 4] = ["a", "b", "c", "nobody"];

#[derive(Debug)]
struct Number(usize);

impl Caller for Number {
    fn has_left(&self) -> bool {
        false
    }
}

#[derive(Default)]
struct Shard {
    router: Router<()>,
    is_down: bool,
    connection: u64,
    in_flight: Vec<Arc<Batch>>,
    answers: BTreeMap<u64, Vec<Routing>>,
}

struct Sent {
    topic: &'static str,
    /// The queues that were bound for it from when it began until it was answered, and at any time then.
    always: BTreeSet<QueueName>,
    ever: BTreeSet<QueueName>,
    answer: Option<Result<Receipt>>,
}

struct World {
    rng: Rng,
    now: Instant,
    client: Publishers<Number>,
    shards: Vec<Shard>,
    specs: BTreeMap<QueueName, QueueSpec>,
    /// The answer to the check that has begun.
    check: Option<BindingChanges>,
    stored: BTreeMap<QueueName, Vec<usize>>,
    sent: Vec<Sent>,
    counted: usize,
}

fn name(text: &str) -> QueueName {
    text.parse().unwrap()
}

impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            rng: Rng::with_seed(seed),
            now: Instant::now(),
            client: Publishers::new(SHARDS, TIMEOUT, 4, seed),
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            specs: BTreeMap::new(),
            check: None,
            stored: BTreeMap::new(),
            sent: Vec::new(),
            counted: 0,
        };
        world.set(
            &name("catcher"),
            QueueSpec { catch_unrouted: Some(true), ..QueueSpec::default() },
        );
        let bindings = ["#".parse().unwrap()].into();
        world.set(
            &name("observer"),
            QueueSpec { bindings, observer: Some(true), ..QueueSpec::default() },
        );
        world
    }

    fn set(&mut self, queue: &QueueName, spec: QueueSpec) {
        let on_its_shard = QueueSpec { catch_unrouted: None, ..spec.clone() };
        self.shards[shard_of(queue, SHARDS)].router.set(queue, on_its_shard, || ());
        self.specs.insert(queue.clone(), spec);
        for number in 0..self.sent.len() {
            let bound = self.bound_for(self.sent[number].topic);
            let sent = &mut self.sent[number];
            sent.always.retain(|queue| sent.answer.is_some() || bound.contains(queue));
            // One that timed out in flight can still be stored.
            if sent.answer.as_ref().is_none_or(|it| it.as_ref().is_err_and(Error::may_be_stored)) {
                sent.ever.extend(bound);
            }
        }
    }

    fn bound_for(&self, topic: &str) -> BTreeSet<QueueName> {
        let is_bound = |spec: &QueueSpec| spec.bindings.contains(topic);
        self.specs
            .iter()
            .filter(|(_, spec)| is_bound(spec))
            .map(|(queue, _)| queue.clone())
            .collect()
    }

    fn publish(&mut self) {
        let (topic, number) = (TOPICS[self.rng.usize(..TOPICS.len())], self.sent.len());
        let always = self.bound_for(topic);
        self.sent.push(Sent { topic, ever: always.clone(), always, answer: None });
        self.client.push(self.now, Outgoing::new(topic, &number).seal().unwrap(), Number(number));
    }

    fn store(&mut self, shard: usize, batch: &Batch) -> Vec<Routing> {
        let Shard { router, answers, .. } = &mut self.shards[shard];
        let route = |publication| {
            router.route(publication, |queue| {
                let stored = self.stored.entry(queue.name().clone()).or_default();
                stored.push(publication.message.decode().unwrap());
            })
        };
        answers
            .entry(batch.sequence)
            .or_insert_with(|| batch.messages.iter().map(route).collect())
            .clone()
    }

    fn drive(&mut self, shard: usize) {
        let Shard { is_down, connection: number, .. } = self.shards[shard];
        let status = match is_down {
            true => Status::Down(Error::new(ErrorKind::Disconnected, "it is down")),
            false => Status::Up(Arc::new(Connected {
                number,
                capabilities: Capabilities::all(),
                ..Connected::default()
            })),
        };
        while let PublisherStep::Send(batch) = self.client.next(shard, self.now, &status) {
            self.shards[shard].in_flight.push(batch);
        }
    }

    fn step(&mut self, has_faults: bool) {
        self.now += Duration::from_millis(self.rng.u64(..4));
        let shard = self.rng.usize(..SHARDS);
        match self.rng.u8(..100) {
            0..25 if has_faults => self.publish(),
            25..29 if has_faults => {
                let bindings = TOPICS[..3].iter().filter(|_| self.rng.u8(..3) == 0);
                let bindings = bindings.map(|topic| topic.parse().unwrap()).collect();
                let queue = name(&format!("q{}", self.rng.u8(..5)));
                self.set(&queue, QueueSpec { bindings, ..QueueSpec::default() });
            }
            29 => {
                let it = &mut self.shards[shard];
                (it.is_down, it.connection) = (has_faults && !it.is_down, it.connection + 1);
                let unanswered = std::mem::take(&mut it.in_flight);
                let arrived = self.rng.usize(..=unanswered.len());
                unanswered[..arrived].iter().for_each(|batch| drop(self.store(shard, batch)));
            }
            30..50 => {
                if let Some(changes) = self.check.take() {
                    let failure = Error::new(ErrorKind::Unavailable, "none answers");
                    let fails = has_faults && self.rng.u8(..20) == 0;
                    self.client.checked(self.now, if fails { Err(failure) } else { Ok(changes) });
                }
            }
            _ if !self.shards[shard].in_flight.is_empty() => {
                let batch = self.shards[shard].in_flight.remove(0);
                let routings = self.store(shard, &batch);
                self.client.answered(shard, self.now, batch.sequence, Ok(routings));
            }
            _ => {}
        }
        if self.client.next_check(self.now) == CheckStep::Begin {
            let queues = self.specs.iter().map(|(queue, spec)| (queue.clone(), Some(spec.clone())));
            self.check = Some(BindingChanges {
                replaces_all: true,
                queues: queues.collect(),
                incomplete: false,
            });
        }
        (0..SHARDS).for_each(|shard| self.drive(shard));
        let output = self.client.take_output(|| self.now);
        self.counted += output.published.len();
        for (Number(number), answer) in output.answers {
            assert!(
                self.sent[number].answer.replace(answer).is_none(),
                "{number} was answered twice"
            );
        }
    }

    fn holders_of(&self, number: usize) -> BTreeSet<QueueName> {
        let has = |(queue, stored): &(&QueueName, &Vec<usize>)| {
            **queue != "observer" && stored.contains(&number)
        };
        self.stored.iter().filter(has).map(|(queue, _)| queue.clone()).collect()
    }
}

#[test]
fn each_queue_gets_what_its_receipts_say_once_and_in_order() {
    let (mut confirmed, mut partly, mut caught) = (0, 0, 0);
    for seed in 0..40 {
        let mut world = World::new(seed);
        (0..2_000).for_each(|_| world.step(true));
        (0..3_000).for_each(|_| world.step(false));
        assert!(world.client.is_flushed(), "seed {seed}");
        for (queue, stored) in &world.stored {
            // What is unrouted only because its queue has just gone comes late to the catcher.
            let is_sound = stored.is_sorted_by(|a, b| a < b)
                || (*queue == "catcher" && BTreeSet::from_iter(stored).len() == stored.len());
            assert!(is_sound, "seed {seed}: {queue} has {stored:?}");
        }
        for (number, sent) in world.sent.iter().enumerate() {
            let (mut holders, what) =
                (world.holders_of(number), format!("seed {seed}, message {number}"));
            let is_caught = holders.remove("catcher");
            assert!(holders.is_subset(&sent.ever) && (holders.is_empty() || !is_caught), "{what}");
            match sent.answer.as_ref().unwrap() {
                Ok(receipt) => {
                    assert!(holders.is_superset(&sent.always), "{what}");
                    assert_eq!(
                        (receipt.queues(), receipt.caught()),
                        (holders.len(), is_caught),
                        "{what}"
                    );
                    assert!(is_caught || !holders.is_empty(), "{what}");
                    (confirmed, caught) = (confirmed + 1, caught + usize::from(is_caught));
                }
                Err(error) => {
                    assert!(error.may_be_stored() || (holders.is_empty() && !is_caught), "{what}");
                    let Some(receipt) = error.receipt() else { continue };
                    let named = BTreeSet::from_iter(receipt.refused().cloned());
                    assert!(
                        sent.always.difference(&holders).all(|it| named.contains(it)),
                        "{what}"
                    );
                    partly += usize::from(receipt.queues() > 0);
                }
            }
        }
        let answers = || world.sent.iter().flat_map(|sent| &sent.answer);
        assert!((answers().flatten().count()..=answers().count()).contains(&world.counted));
    }
    assert!(confirmed > 5_000 && partly > 100 && caught > 1_000, "{confirmed} {partly} {caught}");
}

#[test]
fn the_observers_of_a_shard_that_hangs_hold_up_one_publish_for_a_second() {
    let (mut world, hanging) = (World::new(0), shard_of(&name("observer"), SHARDS));
    world.client = Publishers::new(SHARDS, Duration::from_secs(30), 4, 0);
    world.set(&name("catcher"), QueueSpec::default());
    let waits = [(); 2].map(|()| {
        let began = world.now;
        world.publish();
        while world.sent.last().is_some_and(|sent| sent.answer.is_none()) {
            world.shards[hanging].in_flight.clear();
            world.step(false);
        }
        assert!(world.sent.last().unwrap().answer.as_ref().unwrap().is_ok());
        (world.now - began).as_secs()
    });
    assert_eq!(waits, [1, 0]);
}
