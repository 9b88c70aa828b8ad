use std::sync::Arc;

use super::*;
use crate::{
    ContentType, Envelope, Headers, MessageId, Retry,
    transport::{RawDelivery, Run, Tag, Timestamp},
    worker::Ending,
};

struct Client {
    subscriber: Subscriber,
    connected: Connected,
    now: Instant,
}

impl Client {
    /// One that has attached to `queue` and leased the messages in places 1 and 2.
    fn with_two_messages(queue: &str) -> Self {
        let queue: QueueName = queue.parse().unwrap();
        let options = WorkerOptions {
            batch: None,
            concurrency: Some(1),
            prefetch: Some(2),
            retry: Retry::attempts(1).into(),
            keyed: false,
            shared: true,
            defers_undecodable: None,
            liveness: Duration::from_secs(30),
        };
        let declarations = vec![Declaration::new(queue.clone(), QueueSpec::default())];
        let subscriber =
            Subscriber::new(declarations, ConsumerSpec::new(queue, 1, "c"), options, 1);
        let mut client = Self { subscriber, connected: Connected::default(), now: Instant::now() };
        assert!(matches!(client.answer(Ok(Returned::Done)), Call::Declare(_)));
        assert!(matches!(client.answer(Ok(Returned::Done)), Call::Attach(_)));
        assert!(matches!(client.answer(Ok(Returned::Runs(vec![run(1), run(2)]))), Call::Lease(..)));
        client
    }

    fn step(&mut self) -> SubscriberStep {
        self.subscriber.next(self.now, &Status::Up(Arc::new(self.connected.clone())))
    }

    /// Gives the next call this result, and returns that call.
    fn answer(&mut self, result: Result<Returned>) -> Call {
        let SubscriberStep::Call(call) = self.step() else { panic!("no call") };
        self.subscriber.answered(self.now, &self.connected, &call, result);
        call
    }

    fn handle_one(&mut self) {
        let attempt = self.subscriber.start(self.now).unwrap();
        self.subscriber.finish(self.now, attempt, Ending::Done, None);
    }

    /// Answers a lease with nothing, and returns the places of its outcomes.
    fn settled(&mut self) -> Vec<u64> {
        let Call::Lease(outcomes, _) = self.answer(Ok(Returned::Runs(Vec::new()))) else {
            panic!("no lease")
        };
        outcomes.tags().map(|tag| tag.0).collect()
    }
}

fn run(place: u64) -> Run {
    let (id, topic) = (MessageId::new("i").unwrap(), "t".parse().unwrap());
    let (time, payload) = (Timestamp::default(), Default::default());
    let message = Envelope::new(id, topic, time, ContentType::BYTES, Headers::new(), payload);
    Run::group([RawDelivery::new(Tag(place, 0), message.unwrap(), 1)]).remove(0)
}

#[test]
fn an_outcome_whose_answer_was_lost_is_held_and_sent_again() {
    let mut client = Client::with_two_messages("q");
    client.handle_one();
    assert!(matches!(client.step(), SubscriberStep::Call(Call::Lease(..))));
    client.connected.number += 1;
    let Call::Attach(spec) = client.answer(Ok(Returned::Done)) else { panic!("not attached") };
    assert_eq!(spec.resume, Some(vec![Tag(2, 0), Tag(1, 0)]));
    assert_eq!(client.settled(), [1]);
    assert!(matches!(client.step(), SubscriberStep::Listen(_)));
}

#[test]
fn a_lapse_voids_what_was_held() {
    let mut client = Client::with_two_messages("q");
    let running = client.subscriber.start(client.now).unwrap();
    client.connected = Connected { number: 1, session: 1, ..Connected::default() };
    let Call::Attach(spec) = client.answer(Ok(Returned::Done)) else { panic!("not attached") };
    assert_eq!(spec.resume, None);
    client.subscriber.finish(client.now, running, Ending::Done, None);
    assert!(client.settled().is_empty() && client.subscriber.start(client.now).is_none());
}

#[test]
fn a_restore_that_the_backend_cannot_do_ends_the_subscription() {
    let mut client = Client::with_two_messages("q");
    let refusal = ("q".parse().unwrap(), Error::new(ErrorKind::Unsupported, "too old"));
    client.connected =
        Connected { number: 1, session: 1, refused: [refusal].into(), ..Connected::default() };
    assert!(matches!(client.step(), SubscriberStep::Stop));
    assert_eq!(client.subscriber.result().unwrap_err().kind(), ErrorKind::Unsupported);
    let effects = client.subscriber.take_effects();
    assert!(matches!(
        effects[..],
        [Effect::Notice(Notice::Event(Event::SubscriptionFailed { .. }))]
    ));
}

#[test]
fn a_named_queue_gets_back_what_was_prefetched() {
    let mut client = Client::with_two_messages("q");
    client.subscriber.stop(Stop::Drain);
    assert_eq!(client.settled(), [1, 2]);
    assert!(matches!(client.answer(Ok(Returned::Done)), Call::Detach));
    assert!(matches!(client.step(), SubscriberStep::Stop));
}

#[test]
fn a_private_queue_is_unbound_drained_and_deleted() {
    let mut client = Client::with_two_messages("~q");
    client.subscriber.stop(Stop::Drain);
    assert!(
        matches!(client.answer(Ok(Returned::Done)), Call::Declare(unbinding) if unbinding.exact)
    );
    client.handle_one();
    client.handle_one();
    assert_eq!(client.settled(), [1, 2]);
    assert!(matches!(client.answer(Ok(Returned::Count(0))), Call::Depth(_)));
    assert!(matches!(client.answer(Ok(Returned::Done)), Call::Detach));
    assert!(matches!(client.answer(Ok(Returned::Count(0))), Call::Delete(_)));
    assert!(matches!(client.step(), SubscriberStep::Stop));
}
