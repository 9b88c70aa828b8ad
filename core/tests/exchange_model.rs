//! The exchange against a model that keeps each queue as one plain list.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};

use dotroute_core::{
    Bytes, ContentType, Envelope, Failure, Headers, MessageId, Overflow, QueueName, QueueSpec,
    Topic,
    exchange::{ConsumerKey, Exchange},
    transport::*,
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

const QUEUES: [&str; 3] = ["p", "q", "r"];

#[derive(Clone, Debug)]
enum Step {
    Declare {
        pattern: &'static str,
        capacity: u64,
        overflow: Overflow,
        single_active: bool,
    },
    Publish(Vec<&'static str>),
    /// Settles the first deliveries that the consumer holds, attaching it if need be.
    Trade {
        session: u64,
        verdicts: Vec<Verdict>,
        window: usize,
    },
    EndSession(u64),
    Purge,
    Redrive,
    Delete,
}

fn step() -> impl Strategy<Value = (usize, Step)> {
    let overflow = select(&[Overflow::Reject, Overflow::Wait, Overflow::DropOldest][..]);
    let declare = (select(&["a", "b.*", "#"][..]), 1..8_u64, overflow, prop::bool::weighted(0.3));
    let dead = Verdict::DeadLetter(Box::new(Failure::new("no", 1)));
    let trade =
        (0..3_u64, vec(select(vec![Verdict::Ack, Verdict::Release, dead]), 0..3), 0..5_usize);
    let step = prop_oneof![
        4 => declare.prop_map(|(pattern, capacity, overflow, single_active)| {
            Step::Declare { pattern, capacity, overflow, single_active }
        }),
        8 => vec(select(&["a", "b.x", "c"][..]), 1..4).prop_map(Step::Publish),
        20 => trade.prop_map(|(session, verdicts, window)| Step::Trade { session, verdicts, window }),
        8 => (0..3_u64).prop_map(Step::EndSession),
        1 => Just(Step::Purge),
        2 => Just(Step::Redrive),
        1 => Just(Step::Delete),
    ];
    (0..QUEUES.len(), step)
}

#[derive(Debug)]
struct Stored {
    number: u64,
    deliveries: u32,
    holder: Option<(u64, Tag)>,
}

#[derive(Debug, Default)]
struct ModelQueue {
    spec: QueueSpec,
    stored: Vec<Stored>,
    dead: Vec<u64>,
    /// Each consumer's session and window, longest attached first.
    consumers: Vec<(u64, usize)>,
}

impl ModelQueue {
    fn is_full(&self) -> bool {
        self.stored.len() as u64 >= self.spec.capacity()
    }

    fn push(&mut self, number: u64) {
        self.stored.push(Stored { number, deliveries: 0, holder: None });
    }

    fn head(&self) -> Option<usize> {
        self.stored.iter().position(|stored| stored.holder.is_none())
    }

    fn held_by(&self, session: u64) -> impl Iterator<Item = &Stored> {
        self.stored
            .iter()
            .filter(move |stored| stored.holder.is_some_and(|holder| holder.0 == session))
    }

    fn offer(&mut self, number: u64) {
        let in_flight = self.stored.iter().filter(|stored| stored.holder.is_some()).count();
        if self.spec.overflow() == Overflow::DropOldest && (in_flight as u64) < self.spec.capacity()
        {
            while self.is_full() {
                self.stored.remove(self.head().unwrap());
            }
        }
        if !self.is_full() {
            self.push(number);
        }
    }

    fn dead_letter(&mut self, place: usize) {
        self.dead.push(self.stored.remove(place).number);
        self.dead.drain(..self.dead.len().saturating_sub(self.spec.capacity() as usize));
    }

    /// The message that the consumer is due now.
    fn due(&self, session: u64) -> Option<usize> {
        let window = self.consumers.iter().find(|consumer| consumer.0 == session)?.1;
        let (head, held) = (self.head()?, self.held_by(session).count());
        let others_hold =
            self.stored.iter().filter(|stored| stored.holder.is_some()).count() > held;
        let has_turn =
            !self.spec.single_active() || (self.consumers[0].0 == session && !others_hold);
        let alone = self.stored[head].deliveries >= 2
            || self.held_by(session).any(|stored| stored.deliveries >= 3);
        (has_turn && held < window && (held == 0 || !alone)).then_some(head)
    }
}

#[derive(Default)]
struct Both {
    exchange: Exchange,
    model: BTreeMap<usize, ModelQueue>,
    published: u64,
    /// Consumers that were woken and have not traded since.
    woken: BTreeSet<ConsumerKey>,
}

fn name(queue: usize) -> QueueName {
    QUEUES[queue].parse().unwrap()
}

fn number(message: &Envelope) -> u64 {
    message.id().to_string().parse().unwrap()
}

impl Both {
    fn apply(&mut self, queue: usize, step: Step) {
        let now = Timestamp::default();
        let mut manage = |command| {
            assert_eq!(self.exchange.manage(now, &command).is_ok(), self.model.contains_key(&queue))
        };
        match step {
            Step::Declare { pattern, capacity, overflow, single_active } => {
                let spec = &mut self.model.entry(queue).or_default().spec;
                spec.bindings = [pattern.parse().unwrap()].into();
                (spec.capacity, spec.overflow, spec.single_active) =
                    (Some(capacity), Some(overflow), Some(single_active));
                let mut declaration = Declaration::new(name(queue), spec.clone());
                declaration.exact = true;
                assert_eq!(self.exchange.declare(0, &declaration).unwrap(), *spec);
            }
            Step::Publish(topics) => self.publish(&topics),
            Step::Trade { session, verdicts, window } => {
                self.trade(queue, session, verdicts, window)
            }
            Step::EndSession(session) => {
                self.exchange.end_session(now, session);
                self.woken.retain(|consumer| consumer.session != session);
                for model in self.model.values_mut() {
                    model.consumers.retain(|consumer| consumer.0 != session);
                    for stored in &mut model.stored {
                        stored.holder.take_if(|holder| holder.0 == session);
                    }
                }
            }
            Step::Purge => {
                manage(Command::Purge(name(queue)));
                self.model
                    .entry(queue)
                    .and_modify(|model| model.stored.retain(|stored| stored.holder.is_some()));
            }
            Step::Redrive => {
                manage(Command::Redrive { queue: name(queue), ids: None });
                self.model.entry(queue).and_modify(|model| {
                    while !model.is_full() && !model.dead.is_empty() {
                        let number = model.dead.remove(0);
                        model.push(number);
                    }
                });
            }
            Step::Delete => {
                manage(Command::Delete(name(queue)));
                self.model.remove(&queue);
            }
        }
    }

    fn publish(&mut self, topics: &[&str]) {
        let (mut batch, mut matched) = (Batch::default(), Vec::new());
        for topic in topics {
            self.published += 1;
            let (id, topic) =
                (MessageId::new(&self.published.to_string()).unwrap(), Topic::new(topic).unwrap());
            let is_bound = |model: &&mut ModelQueue| {
                model.spec.bindings.iter().any(|pattern| pattern.matches(&topic))
            };
            matched.push(
                self.model
                    .values_mut()
                    .filter(is_bound)
                    .map(|model| model.offer(self.published))
                    .count() as u32,
            );
            let message = Envelope::new(
                id,
                topic,
                Timestamp::default(),
                ContentType::BYTES,
                Headers::new(),
                Bytes::new(),
            );
            batch.messages.push(Publication::new(message.unwrap(), None));
        }
        let routings = self.exchange.publish(Timestamp::default(), &batch);
        assert_eq!(routings.iter().map(|routing| routing.matched).collect::<Vec<_>>(), matched);
    }

    fn trade(&mut self, queue: usize, session: u64, verdicts: Vec<Verdict>, window: usize) {
        let Some(model) = self.model.get_mut(&queue) else { return };
        let key = ConsumerKey { session, id: queue as u64 };
        match model.consumers.iter_mut().find(|consumer| consumer.0 == session) {
            Some(consumer) => consumer.1 = window,
            None => {
                self.exchange
                    .consume(session, &ConsumerSpec::new(name(queue), key.id, "model"))
                    .unwrap();
                model.consumers.push((session, window));
            }
        }
        let tags = model.held_by(session).filter_map(|stored| stored.holder);
        let outcomes: Vec<_> =
            tags.zip(verdicts).map(|((_, tag), verdict)| Outcome::new(tag, verdict)).collect();
        for outcome in &outcomes {
            let place = model
                .stored
                .iter()
                .position(|stored| stored.holder == Some((session, outcome.tag)))
                .unwrap();
            match outcome.verdict {
                Verdict::Ack => drop(model.stored.remove(place)),
                Verdict::Release => {
                    model.stored[place].holder = None;
                    model.stored[place].deliveries -= 1;
                }
                _ => model.dead_letter(place),
            }
        }
        self.woken.remove(&key);
        for delivery in
            self.exchange.trade(Timestamp::default(), key, &outcomes, Window::of(window)).unwrap()
        {
            let place = model.due(session).expect("a delivery that was not due");
            let due = &mut model.stored[place];
            (due.deliveries, due.holder) = (due.deliveries + 1, Some((session, delivery.tag)));
            assert_eq!(
                (number(&delivery.message), delivery.deliveries),
                (due.number, due.deliveries)
            );
        }
        assert_eq!(model.due(session), None, "a delivery was held back");
    }

    fn check(&mut self) {
        self.woken.extend(std::iter::from_fn(|| self.exchange.next_woken()));
        let mut ask = |query| self.exchange.inspect(Timestamp::default(), &query).unwrap();
        let Answer::Stats(stats) = ask(Query::Stats) else { panic!("not stats") };
        assert_eq!((stats.published(), stats.queues.len()), (self.published, self.model.len()));
        for (stats, (&queue, model)) in stats.queues.iter().zip(&self.model) {
            assert!(stats.adds_up(), "{stats:#?}");
            assert_eq!(stats.depth(), model.stored.len() as u64);
            let Answer::Peek(ready) =
                ask(Query::Peek { queue: name(queue), after: None, limit: 99 })
            else {
                panic!("not a peek")
            };
            let expected = model
                .stored
                .iter()
                .filter(|stored| stored.holder.is_none())
                .map(|stored| stored.number);
            assert!(ready.iter().map(|ready| number(&ready.message)).eq(expected));
            let Answer::DeadLetters(dead) =
                ask(Query::DeadLetters { queue: name(queue), after: 0, limit: 99 })
            else {
                panic!("not dead letters")
            };
            assert_eq!(
                dead.iter().map(|letter| number(&letter.message)).collect::<Vec<_>>(),
                model.dead
            );
            if model.consumers.iter().any(|consumer| model.due(consumer.0).is_some()) {
                assert!(
                    self.woken.iter().any(|woken| woken.id == queue as u64),
                    "a message is due, but nobody was woken"
                );
            }
        }
        let is_empty =
            self.model.values().all(|model| model.stored.is_empty() && model.dead.is_empty());
        assert_eq!(self.exchange.memory() == 0, is_empty);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_exchange_follows_the_model_and_its_counters_add_up(steps in vec(step(), 1..300)) {
        let mut both = Both::default();
        for (queue, step) in steps {
            both.apply(queue, step);
            both.check();
        }
    }
}
