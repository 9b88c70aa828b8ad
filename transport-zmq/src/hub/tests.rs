//! A hub without sockets, on a clock that the test moves.

use std::{
    borrow::Cow,
    time::{Duration, Instant},
};

use dotroute_core::{
    ErrorKind, Failure, QueueStats, Result, Stats,
    internal::{BroadcastLog, Broker, BrokerLimits, ConnectionId, Now, Server},
    transport::{Answer, Command, Outcome, Query, Settings, Tag, Timestamp, Verdict},
};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::protocol::{
    self, Hello, NO_CALL, Reply, Request, Welcome,
    tests::{consume, damaged, declare, publication, publish, sample_frames, seeded, trade},
};

const LIVENESS: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(600);
const MEMORY: u64 = 1024 * 1024;

struct Hub {
    server: Server,
    now: Now,
}

impl Hub {
    fn new() -> Self {
        Self::with_memory(MEMORY)
    }

    fn with_memory(bytes: u64) -> Self {
        let now = Now { instant: Instant::now(), wall: Timestamp::default() };
        let limits = BrokerLimits { clients: 4, exchanges: 2, memory: bytes };
        Self { server: Server::new(Broker::new(Some(limits)), "epoch".into()), now }
    }

    fn hello(&mut self, client: &str, exchange: &str) -> Result<(ConnectionId, Welcome)> {
        let hello = Hello {
            exchange: exchange.into(),
            liveness_ms: LIVENESS.as_millis() as u64,
            timeout_ms: TIMEOUT.as_millis() as u64,
            ..Hello::new(client.into(), &Settings::default())
        };
        let id = self.server.connect(self.now, &hello)?;
        match self.replies(id).pop() {
            Some(Reply::Welcome(welcome)) => Ok((id, welcome)),
            other => panic!("no welcome: {other:?}"),
        }
    }

    fn connect(&mut self, client: &str) -> ConnectionId {
        self.hello(client, "default").unwrap().0
    }

    /// A client that has declared the queue `q`, bound to everything.
    fn connect_with_queue(&mut self, client: &str) -> ConnectionId {
        let id = self.connect(client);
        self.call(id, declare("q", &["#".into()]));
        id
    }

    fn replies(&mut self, to: ConnectionId) -> Vec<Reply> {
        let next = || self.server.transmit(self.now, to).filter(|p| !p.items.is_empty());
        std::iter::from_fn(next).flat_map(|chunk| chunk.items).map(|(_, reply)| reply).collect()
    }

    /// Sends a request that wants no answer.
    fn tell(&mut self, from: ConnectionId, request: Request<'_>) {
        self.server.receive(self.now, from, NO_CALL, request);
    }

    fn call(&mut self, from: ConnectionId, request: Request<'_>) -> Reply {
        self.server.receive(self.now, from, 1, request);
        self.replies(from).pop().unwrap()
    }

    fn open_window(&mut self, of: ConnectionId, resume: Option<Vec<Tag>>, messages: usize) {
        self.tell(of, consume("q", 1, resume));
        self.tell(of, trade(1, Vec::new(), messages));
    }

    /// The place and the delivery count of each message that was pushed.
    fn pushed(&mut self, to: ConnectionId) -> Vec<(u64, u32)> {
        let deliveries = self.replies(to).into_iter().flat_map(|reply| match reply {
            Reply::Runs { runs, .. } => runs.iter().flat_map(|run| run.to_deliveries()).collect(),
            _ => Vec::new(),
        });
        deliveries.map(|delivery| (delivery.tag.0, delivery.deliveries)).collect()
    }

    fn stats(&mut self, from: ConnectionId) -> Stats {
        match self.call(from, Request::Inspect(Cow::Owned(Query::Stats))) {
            Reply::Answer(Answer::Stats(stats)) => stats,
            other => panic!("no stats: {other:?}"),
        }
    }

    fn queue(&mut self, from: ConnectionId) -> QueueStats {
        self.stats(from).queue("q").unwrap().clone()
    }

    fn pass(&mut self, time: Duration, alive: &[ConnectionId]) {
        self.now.instant += time;
        alive.iter().for_each(|&id| self.tell(id, Request::Heartbeat));
        self.server.expire(self.now);
    }
}

fn messages(sequence: u64, count: usize) -> Request<'static> {
    publish(sequence, vec![publication("a", 1); count])
}

fn stored(reply: Reply) -> usize {
    match reply {
        Reply::Published(routings) => routings.iter().count(),
        other => panic!("not published: {other:?}"),
    }
}

fn is_full(reply: &Reply) -> bool {
    matches!(reply, Reply::Failed { kind: ErrorKind::BackendFull, .. })
}

#[test]
fn a_session_outlives_its_connection_until_the_liveness_limit() {
    let mut hub = Hub::new();
    let (id, first) = hub.hello("c", "default").unwrap();
    hub.server.disconnect(hub.now, id);
    hub.pass(LIVENESS - Duration::from_millis(1), &[]);
    let (id, resumed) = hub.hello("c", "default").unwrap();
    assert_eq!(resumed, first);

    hub.pass(LIVENESS, &[]);
    assert!(matches!(hub.replies(id)[..], [Reply::Failed { kind: ErrorKind::Disconnected, .. }]));
    assert!(hub.server.transmit(hub.now, id).is_none());
    let (_, lapsed) = hub.hello("c", "default").unwrap();
    assert_eq!(lapsed.epoch, first.epoch);
    assert_ne!(lapsed.session, first.session);
}

#[test]
fn a_pause_of_the_hub_itself_ends_no_session() {
    let mut hub = Hub::new();
    let (_, first) = hub.hello("c", "default").unwrap();
    hub.now.instant += 2 * LIVENESS;
    hub.server.broker().excuse_silence(hub.now.instant, 2 * LIVENESS);
    hub.server.expire(hub.now);
    assert_eq!(hub.hello("c", "default").unwrap().1, first);
}

#[test]
fn a_batch_is_stored_once_even_across_a_lapse() {
    let mut hub = Hub::new();
    let id = hub.connect_with_queue("c");
    hub.tell(id, messages(2, 3));
    hub.pass(LIVENESS, &[]);
    hub.pass(TIMEOUT, &[]);
    let id = hub.connect("c");
    assert_eq!(stored(hub.call(id, messages(2, 3))), 3);
    assert!(matches!(hub.call(id, messages(1, 3)), Reply::Failed { .. }));
    assert_eq!(hub.queue(id).ready, 3);
}

#[test]
fn vanished_clients_are_bounded_and_then_forgotten() {
    let mut hub = Hub::new();
    for client in ["a", "b", "c", "d"] {
        let id = hub.connect(client);
        hub.tell(id, messages(1, 1));
    }
    for wait in [LIVENESS, 2 * TIMEOUT] {
        assert_eq!(hub.hello("e", "default").unwrap_err().kind(), ErrorKind::BackendFull);
        hub.pass(wait, &[]);
    }
    hub.connect("e");
}

#[test]
fn a_replaced_connection_is_ignored() {
    let mut hub = Hub::new();
    let old = hub.connect_with_queue("c");
    let new = hub.connect("c");
    hub.tell(old, messages(1, 1));
    hub.tell(old, Request::Goodbye);
    hub.server.disconnect(hub.now, old);
    assert_eq!(hub.queue(new).ready, 0);
}

#[test]
fn a_consumer_without_a_connection_is_passed_over() {
    let mut hub = Hub::new();
    let [gone, alive] = ["gone", "alive"].map(|client| hub.connect_with_queue(client));
    hub.open_window(gone, None, 10);
    hub.open_window(alive, None, 10);
    hub.server.disconnect(hub.now, gone);
    hub.tell(alive, messages(1, 2));
    assert_eq!(hub.pushed(alive), [(1, 1), (2, 1)]);
}

#[test]
fn a_resumed_consumer_gets_again_only_what_it_missed() {
    let mut hub = Hub::new();
    let id = hub.connect_with_queue("c");
    hub.open_window(id, None, 10);
    hub.tell(id, messages(1, 3));
    let id = hub.connect("c");
    hub.open_window(id, Some(vec![Tag(1, 0)]), 10);
    assert_eq!(hub.pushed(id), [(2, 1), (3, 1)]);
}

#[test]
fn a_lapse_hands_what_was_held_to_another_consumer() {
    let mut hub = Hub::new();
    let [silent, alive] = ["silent", "alive"].map(|client| hub.connect_with_queue(client));
    hub.open_window(silent, None, 10);
    hub.tell(alive, messages(1, 2));
    hub.open_window(alive, None, 10);
    assert_eq!(hub.pushed(alive), []);
    hub.pass(LIVENESS, &[alive]);
    assert_eq!(hub.pushed(alive), [(1, 2), (2, 2)]);
}

#[test]
fn clients_that_were_cut_off_together_do_not_pass_a_message_along() {
    let mut hub = Hub::new();
    let [first, second, alive] = ["a", "b", "c"].map(|client| hub.connect_with_queue(client));
    hub.open_window(first, None, 1);
    hub.tell(alive, messages(1, 1));
    let moment = Duration::from_secs(1);
    hub.pass(moment, &[alive]);
    hub.open_window(second, None, 1);
    hub.open_window(alive, None, 1);
    hub.pass(LIVENESS - moment, &[alive]);
    assert_eq!(hub.pushed(alive), [(1, 2)]);
    // The second keeps its session until its own limit.
    assert_eq!(hub.queue(alive).consumers.len(), 2);
}

#[test]
fn calls_before_a_goodbye_are_still_answered() {
    let mut hub = Hub::new();
    let id = hub.connect_with_queue("c");
    hub.open_window(id, None, 1);
    hub.server.receive(hub.now, id, 1, messages(1, 1));
    hub.server.receive(hub.now, id, 2, Request::Goodbye);
    assert!(matches!(hub.replies(id)[..], [Reply::Published(_), Reply::Done]));
    assert!(hub.server.transmit(hub.now, id).is_none());
}

#[test]
fn a_full_hub_refuses_publishes_until_it_is_drained() {
    let mut hub = Hub::new();
    let id = hub.connect_with_queue("c");
    let thirds = |sequence| publish(sequence, vec![publication("a", MEMORY as usize / 3); 3]);
    assert_eq!(stored(hub.call(id, thirds(1))), 2);
    assert!(is_full(&hub.call(id, thirds(2))));
    hub.open_window(id, None, 1);
    assert_eq!(hub.pushed(id), [(1, 1)]);
    hub.tell(id, trade(1, vec![Outcome::new(Tag(1, 0), Verdict::Ack)], 1));
    assert_eq!(stored(hub.call(id, thirds(3))), 1);
}

#[test]
fn reasons_cannot_take_a_hub_far_past_its_memory() {
    let mut hub = Hub::new();
    let id = hub.connect_with_queue("c");
    hub.tell(id, messages(1, 1_000));
    hub.open_window(id, None, 1_000);
    let verdict = Verdict::DeadLetter(Failure::new(&"x".repeat(16_000), 1).into());
    let outcomes = (1..=1_000).map(|place| Outcome::new(Tag(place, 0), verdict.clone()));
    hub.tell(id, trade(1, outcomes.collect(), 0));
    assert_eq!(hub.queue(id).dead, 1_000);
    assert!(hub.server.broker().memory() < MEMORY * 9 / 8);
}

#[test]
fn a_refusal_holds_for_the_rest_of_a_batch_that_is_stored_in_parts() {
    let mut hub = Hub::new();
    let id = hub.connect("c");
    // So many queues make the parts shorter than the batch.
    (0..1_000).for_each(|n| hub.tell(id, declare(&n.to_string(), &["other".into()])));
    let Request::Declare(mut small) = declare("q", &["a".into()]) else { unreachable!() };
    small.to_mut().spec.max_bytes = Some(100);
    hub.tell(id, Request::Declare(small));
    let batch = [vec![publication("a", 200)], vec![publication("a", 1); 199]].concat();
    assert_eq!(stored(hub.call(id, publish(1, batch))), 200);
    assert_eq!(hub.queue(id).counters.rejected, 200);
}

#[test]
fn a_step_is_bounded_by_its_work_and_not_by_its_copies() {
    let mut hub = Hub::with_memory(4_096 * MEMORY);
    let id = hub.connect("c");
    (0..5_000).for_each(|n| hub.tell(id, declare(&n.to_string(), &["a".into()])));
    assert_eq!(stored(hub.call(id, messages(1, 1_000))), 1_000);

    let patterns = (0..500).map(|n| format!("{}{n}", format!("#.{}.", n % 2).repeat(20 - n % 20)));
    hub.tell(id, declare("costly", &Vec::from_iter(patterns)));
    let topic = |n| publication(&format!("{}{n}", "0.1.".repeat(60)), 1);
    assert!(stored(hub.call(id, publish(2, (0..1_000).map(topic).collect()))) < 500);
}

#[test]
fn a_client_that_restores_for_too_long_holds_nothing_up_but_is_told_of() {
    let mut hub = Hub::new();
    let [restorer, publisher] = ["a", "b"].map(|client| hub.connect(client));
    hub.tell(restorer, Request::Manage(Cow::Owned(Command::Restoring(true))));
    let refusal = hub.call(publisher, messages(1, 1));
    assert!(matches!(refusal, Reply::Failed { kind: ErrorKind::Unavailable, .. }));
    hub.now.wall = (dotroute_core::limits::RESTORE_HOLD.as_micros() as u64).into();
    let answer = hub.call(publisher, messages(1, 1));
    assert!(matches!(answer, Reply::Published(all) if all.iter().all(|it| it.incomplete)));
}

#[test]
fn bindings_are_bounded_and_deleting_a_queue_makes_room() {
    let mut hub = Hub::new();
    let id = hub.connect("c");
    let patterns: Vec<_> = (0..1_000).map(|n| format!("{}{n}", "a.".repeat(100))).collect();
    assert!(!is_full(&hub.call(id, declare("q", &patterns))));
    assert!(is_full(&hub.call(id, declare("r", &patterns))));
    assert!(!is_full(&hub.call(id, declare("q", &patterns))));
    hub.tell(id, Request::Manage(Cow::Owned(Command::Delete("q".parse().unwrap()))));
    assert!(!is_full(&hub.call(id, declare("r", &patterns))));
}

#[test]
fn the_consumers_of_a_queue_are_bounded() {
    let mut hub = Hub::new();
    let id = hub.connect_with_queue("c");
    let refused = (0..10_000).find(|&n| is_full(&hub.call(id, consume("q", n, None))));
    assert_eq!(refused, Some(4_096));
    hub.tell(id, Request::Close { consumer: 0 });
    assert!(matches!(hub.call(id, consume("q", 4_096, None)), Reply::Done));
}

#[test]
fn only_an_unused_exchange_gives_up_its_place() {
    let mut hub = Hub::new();
    let with_queue = hub.connect_with_queue("a");
    hub.tell(with_queue, Request::Goodbye);
    let (visitor, _) = hub.hello("b", "second").unwrap();
    assert_eq!(hub.hello("c", "third").unwrap_err().kind(), ErrorKind::BackendFull);
    hub.tell(visitor, Request::Goodbye);
    hub.hello("c", "third").unwrap();
    let id = hub.connect("d");
    assert!(hub.stats(id).queue("q").is_some());
}

#[test]
fn a_window_is_cut_to_the_limit_and_its_deliveries_congest() {
    let mut hub = Hub::with_memory(64 * MEMORY);
    let id = hub.connect_with_queue("c");
    hub.call(id, publish(1, vec![publication("a", MEMORY as usize); 20]));
    hub.tell(id, consume("q", 1, None));
    let mut window = dotroute_core::transport::Window::of(usize::MAX);
    window.bytes = u64::MAX;
    hub.tell(id, Request::Trade { consumer: 1, outcomes: Vec::new(), window });
    assert!(hub.server.is_congested(id));
    assert_eq!(hub.pushed(id).len(), 16);
    assert!(!hub.server.is_congested(id));
}

#[test]
fn the_broadcast_leaves_only_a_stalled_reader_behind() {
    let mut log = BroadcastLog::new(10_000);
    let (stalled, healthy) = (log.join(), log.join());
    for _ in 0..100 {
        log.append(&publication("a", 1_000).message);
        assert_eq!(log.read(healthy).unwrap().items.len(), 1);
    }
    assert!(log.read(stalled).is_none());
}

fn following(sequence: u64, mut request: Request<'static>) -> Request<'static> {
    if let Request::Publish { follows, .. } = &mut request {
        *follows = Some(sequence);
    }
    request
}

#[test]
fn each_batch_in_flight_has_its_answer_remembered() {
    let mut hub = Hub::new();
    let id = hub.connect_with_queue("c");
    let batch =
        |n: u64| if n == 1 { messages(1, 1) } else { following(n - 1, messages(n, n as usize)) };
    (1..=8).for_each(|n| hub.tell(id, batch(n)));
    let id = hub.connect("c");
    assert!((1..=8).all(|n| stored(hub.call(id, batch(n))) == n as usize));
    assert_eq!(hub.queue(id).ready, 36);
}

#[test]
fn nothing_is_stored_behind_a_batch_that_was_cut_short_or_never_came() {
    let mut hub = Hub::new();
    let id = hub.connect_with_queue("c");
    let mut cut_short = messages(1, 1);
    if let Request::Publish { partial, .. } = &mut cut_short {
        *partial = true;
    }
    assert_eq!(stored(hub.call(id, cut_short)), 1);
    assert_eq!(stored(hub.call(id, following(1, messages(2, 1)))), 0);
    assert_eq!(stored(hub.call(id, following(2, messages(3, 1)))), 0);
    assert_eq!(stored(hub.call(id, messages(4, 1))), 1);
    assert_eq!(stored(hub.call(id, following(5, messages(6, 1)))), 0);
    assert_eq!(hub.queue(id).ready, 2);
}

#[test]
fn a_capability_that_was_not_agreed_on_is_refused() {
    let mut hub = Hub::new();
    let old =
        Hello { capabilities: Default::default(), ..Hello::new("c".into(), &Settings::default()) };
    let id = hub.server.connect(hub.now, &old).unwrap();
    assert!(
        matches!(&hub.replies(id)[..], [Reply::Welcome(it)] if it.capabilities == old.capabilities)
    );
    let refusal = hub.call(id, following(1, messages(2, 1)));
    assert!(matches!(refusal, Reply::Failed { kind: ErrorKind::Unsupported, .. }));
    assert_eq!(stored(hub.call(id, messages(3, 1))), 1);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_run_of_requests_breaks_the_books(
        steps in vec((0..3_usize, damaged(select(sample_frames())), 0..12_u64), 0..40),
    ) {
        let mut hub = Hub::new();
        let clients = ["a", "b", "c"];
        let mut ids = clients.map(|client| hub.connect_with_queue(client));
        for (who, frame, seconds) in steps {
            match protocol::decode_request(&frame) {
                Ok((call, request)) => hub.server.receive(hub.now, ids[who], call, request),
                Err(_) => ids[who] = hub.connect(clients[who]),
            }
            hub.pass(Duration::from_secs(seconds), &ids[..2]);
        }
        hub.pass(LIVENESS, &[]);
        let id = hub.connect("d");
        for queue in hub.stats(id).queues {
            prop_assert!(queue.adds_up() && queue.consumers.is_empty() && queue.in_flight == 0);
        }
    }
}

#[test]
fn a_run_of_outcomes_counts_as_its_messages_and_states_no_failure() {
    let mut hub = Hub::new();
    let id = hub.connect_with_queue("c");
    hub.call(id, publish(1, vec![publication("a", 1); 3]));
    hub.open_window(id, None, 8);
    let first = hub.pushed(id)[0].0;
    let mut settle = |verdict, count| {
        let outcomes = serde_json::from_value(serde_json::json!([[[first, 0], verdict, count]]));
        let (outcomes, window) = (outcomes.unwrap(), dotroute_core::transport::Window::of(8));
        match hub.call(id, Request::Trade { consumer: 1, outcomes, window }) {
            Reply::Failed { kind, .. } => Some(kind),
            _ => None,
        }
    };
    let dead = serde_json::json!({"dead_letter": {"reason": "why", "attempts": 1}});
    assert_eq!(settle(dead, 2), Some(ErrorKind::InvalidInput));
    assert_eq!(settle("ack".into(), 1_025), Some(ErrorKind::TooLarge));
    assert_eq!([0, 2].map(|count| settle("ack".into(), count)), [None, None]);
    assert_eq!(hub.stats(id).queues[0].counters.acked, 2);
}
