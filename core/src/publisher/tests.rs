use super::*;
use crate::{
    ContentType, Envelope, ErrorKind, Headers, MessageId, Overflow,
    connection::Connected,
    transport::{Capabilities, FullQueue, Publication, Timestamp},
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// A publish's number. Its caller has left if that is odd and above a hundred.
struct Number(u32);

impl Caller for Number {
    fn has_left(&self) -> bool {
        self.0 > 100 && self.0 % 2 == 1
    }
}

/// A batch's sequence, the one that it follows, and its messages' numbers.
type Sent = (u64, Option<u64>, Vec<u32>);

struct Client {
    publisher: Publisher<Number>,
    status: Status,
    now: Instant,
}

impl Client {
    /// One with batches of two.
    fn new(capabilities: Capabilities) -> Self {
        let (publisher, now) = (Publisher::new(TIMEOUT, 2, 1), Instant::now());
        let mut client = Self { publisher, status: Status::Closed(Error::closed()), now };
        client.connect(0, capabilities);
        client
    }

    fn connect(&mut self, number: u64, capabilities: Capabilities) {
        self.status =
            Status::Up(Arc::new(Connected { number, capabilities, ..Default::default() }));
    }

    fn push(&mut self, numbers: impl IntoIterator<Item = u32>, payload: &bytes::Bytes) {
        for number in numbers {
            let request = request(number, payload);
            self.publisher.push(self.now, request, Number(number));
        }
    }

    fn publish(&mut self, numbers: impl IntoIterator<Item = u32>) -> Vec<Sent> {
        self.push(numbers, &bytes::Bytes::new());
        self.sent()
    }

    fn sent(&mut self) -> Vec<Sent> {
        let mut sent = Vec::new();
        while let PublisherStep::Send(batch) = self.publisher.next(self.now, &self.status) {
            let number = |one: &Publication| one.message.id().to_string().parse().unwrap();
            sent.push((batch.sequence, batch.follows, batch.messages.iter().map(number).collect()));
        }
        sent
    }

    fn store(&mut self, sequence: u64, messages: usize) {
        self.publisher.answered(self.now, sequence, Ok(vec![routing(None); messages]));
    }

    /// Each answer so far: for an error, its kind and whether the message may be stored.
    fn answers(&mut self) -> Vec<(u32, Option<(ErrorKind, bool)>)> {
        let describe = |error: Error| (error.kind(), error.may_be_stored());
        let answers = self.publisher.take_answers().into_iter();
        answers.map(|(number, answer)| (number.0, answer.err().map(describe))).collect()
    }
}

fn request(number: u32, payload: &bytes::Bytes) -> PublishRequest {
    let (id, topic) = (MessageId::new(&number.to_string()).unwrap(), "t".parse().unwrap());
    let (time, kind) = (Timestamp::default(), ContentType::BYTES);
    let message = Envelope::new(id, topic, time, kind, Headers::new(), payload.clone());
    PublishRequest { publication: Publication::new(message.unwrap(), None), mandatory: false }
}

fn routing(waits_for: Option<&str>) -> Routing {
    let full = waits_for.map(|queue| FullQueue::new(queue.parse().unwrap(), Overflow::Wait));
    Routing { matched: 1, catchers: 0, full: full.into_iter().collect(), ..Routing::default() }
}

#[test]
fn without_the_capability_one_batch_is_in_flight() {
    let mut client = Client::new(Capabilities::default());
    assert_eq!(client.publish(1..=5), [(1, None, vec![1, 2])]);
    client.store(1, 2);
    assert_eq!(client.sent(), [(2, None, vec![3, 4])]);
    assert_eq!(client.answers(), [(1, None), (2, None)]);
}

#[test]
fn only_full_batches_follow_one_in_flight_and_only_so_many() {
    let mut client = Client::new(Capabilities::all());
    assert_eq!(client.publish(1..=5), [(1, None, vec![1, 2]), (2, Some(1), vec![3, 4])]);
    assert_eq!(client.publish(6..=99).len(), limits::BATCHES_IN_FLIGHT - 2);
}

#[test]
fn what_follows_a_partial_answer_is_sent_again_in_order() {
    let mut client = Client::new(Capabilities::all());
    client.publish(1..=6);
    client.store(1, 1);
    client.store(3, 0);
    assert_eq!(client.sent(), []);
    client.store(2, 0);
    assert_eq!(client.sent(), [(4, None, vec![2, 3])]);
    assert_eq!(client.answers(), [(1, None)]);
    client.store(4, 2);
    assert_eq!(client.sent(), [(5, None, vec![4, 5])]);
}

#[test]
fn a_new_connection_gets_the_unanswered_batches_under_their_old_sequences() {
    let mut client = Client::new(Capabilities::all());
    client.publish(1..=6);
    client.store(1, 2);
    client.connect(1, Capabilities::all());
    assert_eq!(client.sent(), [(2, None, vec![3, 4]), (3, Some(2), vec![5, 6])]);
}

#[test]
fn a_backend_that_was_rolled_back_gets_one_batch_at_a_time() {
    let mut client = Client::new(Capabilities::all());
    client.publish(1..=4);
    client.connect(1, Capabilities::default());
    assert_eq!(client.sent(), [(1, None, vec![1, 2])]);
    client.store(1, 2);
    assert_eq!(client.sent(), [(2, None, vec![3, 4])]);
}

#[test]
fn a_timeout_says_whether_the_message_had_left() {
    let mut client = Client::new(Capabilities::default());
    client.publish(1..=3);
    client.now += TIMEOUT;
    assert_eq!(client.sent(), []);
    let timed_out = |may_be_stored| Some((ErrorKind::Timeout, may_be_stored));
    assert_eq!(
        client.answers(),
        [(1, timed_out(true)), (2, timed_out(true)), (3, timed_out(false))]
    );
    assert!(client.publisher.is_idle());
}

#[test]
fn a_refused_copy_is_offered_again_until_it_is_taken() {
    let mut client = Client::new(Capabilities::default());
    client.publish([1]);
    client.publisher.answered(client.now, 1, Ok(vec![routing(Some("q"))]));
    assert_eq!(client.sent(), [(2, None, vec![1])]);
    client.publisher.answered(client.now, 2, Ok(vec![routing(Some("q"))]));
    assert_eq!(client.sent(), []);
    assert!(client.publisher.made_room(&"q".parse().unwrap()));
    assert_eq!(client.sent(), [(3, None, vec![1])]);
    client.store(3, 1);
    assert_eq!((client.sent(), client.answers()), (vec![], vec![(1, None)]));
}

#[test]
fn unsent_publishes_that_nobody_awaits_are_bounded() {
    let mut client = Client::new(Capabilities::default());
    client.push(101..=300, &vec![0; 1 << 20].into());
    let dropped = client.answers();
    assert!(dropped.len() > 50, "{}", dropped.len());
    let refused = Some((ErrorKind::BackendFull, false));
    assert!(dropped.iter().all(|&(number, answer)| number % 2 == 1 && answer == refused));
}

#[test]
fn the_timeout_bounds_a_lack_of_progress_once() {
    let mut client = Client::new(Capabilities::default());
    client.publish(1..=20);
    for sequence in 1..=5 {
        client.now += TIMEOUT / 2;
        client.store(sequence, 2);
        client.sent();
    }
    assert_eq!(client.answers(), Vec::from_iter((1..=10).map(|number| (number, None))));
    client.now += TIMEOUT / 2;
    client.publisher.uploaded(client.now);
    client.now += TIMEOUT / 2;
    assert_eq!((client.sent(), client.answers()), (vec![], vec![]));
    client.now += TIMEOUT / 2;
    client.sent();
    assert_eq!(client.answers().len(), 10);
}

#[test]
fn a_line_for_a_full_queue_does_not_time_out_while_it_moves() {
    let mut client = Client::new(Capabilities::default());
    client.publish(1..=2);
    client.publisher.answered(client.now, 1, Ok(vec![routing(Some("q")); 2]));
    for number in 1..=2 {
        let [(sequence, ..)] = client.sent()[..] else { panic!("no offer") };
        client.now += TIMEOUT * 2 / 3;
        client.store(sequence, 1);
        client.publisher.conclude_batches(client.now);
        assert_eq!(client.answers(), [(number, None)]);
    }
}

#[test]
fn single_publishes_and_bulk_calls_take_turns() {
    let mut client = Client::new(Capabilities::default());
    for first in [10, 20] {
        let all = (first..first + 5).map(|it| (request(it, &bytes::Bytes::new()), Number(it)));
        client.publisher.push_all(client.now, all.collect());
    }
    assert_eq!(client.publish([1, 2]), [(1, None, vec![1, 10])]);
    client.store(1, 2);
    assert_eq!(client.sent(), [(2, None, vec![2, 20])]);
    client.store(2, 2);
    assert_eq!(client.sent(), [(3, None, vec![11, 12])]);
}

#[test]
fn large_single_publishes_do_not_starve_a_bulk_call() {
    let mut client = Client::new(Capabilities::default());
    let all = (10..15).map(|it| (request(it, &bytes::Bytes::new()), Number(it)));
    client.publisher.push_all(client.now, all.collect());
    client.push([1, 2], &vec![0; 1 << 20].into());
    assert_eq!(client.sent(), [(1, None, vec![1])]);
    client.store(1, 1);
    assert_eq!(client.sent(), [(2, None, vec![10, 11])]);
}

#[test]
fn a_message_that_does_not_fit_fails_alone() {
    for kind in [ErrorKind::TooLarge, ErrorKind::BackendFull] {
        let mut client = Client::new(Capabilities::default());
        client.push([1], &vec![0; 1_000].into());
        client.publish([2]);
        client.publisher.answered(client.now, 1, Err(Error::new(kind, "no")));
        assert_eq!(client.sent(), [(2, None, vec![2])]);
        assert_eq!(client.answers(), [(1, Some((kind, false)))]);
    }
}

#[test]
fn a_held_batch_goes_again_and_under_its_old_sequence_if_it_is_in_doubt() {
    let held = Error::new(ErrorKind::Unavailable, "restoring");
    for (refusal, sequence) in [(held.clone(), 2), (held.perhaps_stored(), 1)] {
        let mut client = Client::new(Capabilities::default());
        client.publish([1]);
        client.publisher.answered(client.now, 1, Err(refusal.clone()));
        assert_eq!(client.sent(), []);
        client.now += TIMEOUT / 2;
        assert_eq!(client.sent(), [(sequence, None, vec![1])]);
        client.publisher.answered(client.now, sequence, Err(refusal.clone()));
        client.now += TIMEOUT / 2;
        client.sent();
        let error = client.publisher.take_answers().remove(0).1.unwrap_err();
        assert!(error.to_string().contains("restoring"), "{error}");
        assert_eq!(error.may_be_stored(), refusal.may_be_stored());
    }
}

#[test]
fn a_timeout_waits_a_moment_for_the_answer_to_a_held_batch() {
    let held = Error::new(ErrorKind::Unavailable, "restoring");
    for is_answered in [true, false] {
        let mut client = Client::new(Capabilities::default());
        client.publish([1]);
        client.publisher.answered(client.now, 1, Err(held.clone()));
        client.now += TIMEOUT - Duration::from_millis(1);
        assert_eq!(client.sent(), [(2, None, vec![1])]);
        client.now += Duration::from_millis(500);
        assert_eq!((client.sent(), client.answers()), (vec![], vec![]));
        if is_answered {
            client.publisher.answered(client.now, 2, Err(held.clone()));
        }
        client.now += Duration::from_millis(500);
        assert_eq!(client.sent(), []);
        assert_eq!(client.answers(), [(1, Some((ErrorKind::Timeout, !is_answered)))]);
    }
}

#[test]
fn a_ttl_that_is_running_is_shorter_each_time_that_it_is_sent() {
    let (mut client, mut request) =
        (Client::new(Capabilities::all()), request(1, &bytes::Bytes::new()));
    request.publication.timing.get_or_insert_default().expires = Some(client.now + TIMEOUT / 2);
    client.publisher.push(client.now, request, Number(1));
    for (number, left) in [(1, TIMEOUT / 4), (2, Duration::from_micros(1))] {
        client.now += TIMEOUT / 4;
        client.connect(number, Capabilities::all());
        let step = client.publisher.next(client.now, &client.status);
        let PublisherStep::Send(batch) = step else { panic!("{step:?}") };
        assert_eq!(batch.messages[0].timing.as_ref().unwrap().ttl, Some(left));
    }
}

#[test]
fn a_request_that_nobody_waits_for_is_not_sent() {
    let mut client = Client::new(Capabilities::all());
    for number in [101, 102] {
        let mut request = request(number, &bytes::Bytes::new());
        request.publication.timing.get_or_insert_default().expires = Some(client.now + TIMEOUT);
        client.publisher.push(client.now, request, Number(number));
    }
    assert_eq!(client.sent(), [(1, None, vec![102])]);
}

#[test]
fn past_the_hold_an_unrouted_publish_is_not_confirmed() {
    let mut client = Client::new(Capabilities::default());
    client.publish(1..=2);
    let routings =
        [0, 1].map(|matched| Routing { matched, incomplete: true, ..Routing::default() });
    client.publisher.answered(client.now, 1, Ok(routings.into()));
    client.sent();
    assert_eq!(client.answers(), [(1, Some((ErrorKind::Unrouted, false))), (2, None)]);
}
