//! The decoder against seeded noise and damaged requests.

use std::borrow::Cow;

use dotroute_core::{
    Bytes, ContentType, Envelope, ErrorKind, Failure, Headers, MessageId, Pattern, QueueName,
    QueueSpec, Topic,
    transport::{
        Command, ConsumerSpec, Declaration, Outcome, Publication, Query, Tag, Timestamp, Verdict,
        Window,
    },
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use serde::Serialize;

use super::*;

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(7470),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Overwrites a few of the bytes, and sometimes cuts the end off.
pub(crate) fn damaged(bytes: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let cut = proptest::option::weighted(0.2, any::<Index>());
    (bytes, vec(any::<(Index, u8)>(), 0..4), cut).prop_map(|(mut bytes, changes, cut)| {
        for (place, byte) in changes {
            *place.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        bytes
    })
}

pub(crate) fn publication(topic: &str, payload_bytes: usize) -> Publication {
    let (id, topic) = (MessageId::new("id").unwrap(), Topic::new(topic).unwrap());
    let (time, payload) = (Timestamp::from(1), Bytes::from(vec![0; payload_bytes]));
    let message = Envelope::new(id, topic, time, ContentType::BYTES, Headers::new(), payload);
    Publication::new(message.unwrap(), None)
}

pub(crate) fn publish(sequence: u64, messages: Vec<Publication>) -> Request<'static> {
    let (messages, blocked) = (Publications::new(messages, false), Cow::default());
    Request::Publish { sequence, messages, blocked, follows: None, partial: false }
}

pub(crate) fn trade(consumer: u64, outcomes: Vec<Outcome>, window: usize) -> Request<'static> {
    Request::Trade {
        consumer,
        outcomes: outcomes.into_iter().map(Into::into).collect(),
        window: Window::of(window),
    }
}

pub(crate) fn declare(queue: &str, patterns: &[String]) -> Request<'static> {
    let mut spec = QueueSpec::default();
    spec.bindings.extend(patterns.iter().map(|pattern| Pattern::new(pattern).unwrap()));
    Request::Declare(Cow::Owned(Declaration::new(queue.parse().unwrap(), spec)))
}

pub(crate) fn consume(queue: &str, id: u64, resume: Option<Vec<Tag>>) -> Request<'static> {
    let mut spec = ConsumerSpec::new(queue.parse().unwrap(), id, "consumer");
    spec.resume = resume;
    Request::Consume(Cow::Owned(spec))
}

fn acks(places: std::ops::Range<u64>, takes_runs: bool) -> Vec<Vec<OutcomeRun>> {
    let outcomes = places.map(|place| Outcome::new(Tag(place, 0), Verdict::Ack));
    split_outcomes(&outcomes.collect(), takes_runs)
}

/// A frame of each kind, all about the queue `q`.
pub(crate) fn sample_frames() -> Vec<Vec<u8>> {
    let queue = QueueName::new("q").unwrap();
    let verdicts =
        [Verdict::Ack, Verdict::Release, Verdict::DeadLetter(Failure::new("why", 1).into())];
    let outcomes = (1..).zip(verdicts).map(|(place, verdict)| Outcome::new(Tag(place, 0), verdict));
    let requests = [
        Request::Heartbeat,
        declare("q", &["a.#".into()]),
        publish(1, vec![publication("a.b", 3); 4]),
        Request::Publish {
            sequence: 2,
            messages: Publications::new(vec![publication("a.b", 3); 4], true),
            blocked: Cow::default(),
            follows: None,
            partial: false,
        },
        consume("q", 1, None),
        consume("q", 1, Some(vec![Tag(1, 0)])),
        trade(1, outcomes.collect(), 8),
        Request::Trade { consumer: 1, outcomes: acks(4..7, true).concat(), window: Window::of(8) },
        Request::Close { consumer: 1 },
        Request::Inspect(Cow::Owned(Query::Stats)),
        Request::Inspect(Cow::Owned(Query::Peek { queue: queue.clone(), after: None, limit: 2 })),
        Request::Manage(Cow::Owned(Command::Redrive { queue: queue.clone(), ids: Some(vec![1]) })),
        Request::Manage(Cow::Owned(Command::Delete(queue))),
        Request::Goodbye,
    ];
    requests.iter().map(|request| frame(&(1, request))).collect()
}

fn frame(value: &impl Serialize) -> Vec<u8> {
    let mut frame = Vec::new();
    encode(value, &mut frame).unwrap();
    frame
}

#[test]
fn every_request_comes_back_as_it_went() {
    for sample in sample_frames() {
        assert_eq!(frame(&decode_request(&sample).unwrap()), sample);
    }
}

#[test]
fn a_usual_batch_fits_the_room_reserved_for_it() {
    let acks = (0..1_000).map(|n| Outcome::new(Tag(u64::MAX - n, 0), Verdict::Ack));
    for request in [publish(1, vec![publication("a.b", 64); 1_000]), trade(1, acks.collect(), 8)] {
        let length = frame(&(u64::MAX, &request)).len();
        assert!((length..2 * length).contains(&request.size_hint()), "{length}");
    }
}

#[test]
fn outcomes_go_by_the_run_only_to_a_peer_that_takes_runs() {
    let items = |takes_runs| Vec::from_iter(acks(0..2_050, takes_runs).iter().map(Vec::len));
    assert_eq!((items(true), items(false)), (vec![1, 1, 1], vec![1_024, 1_024, 2]));
    assert_eq!(
        serde_json::to_string(&acks(0..1_025, true)).unwrap(),
        r#"[[[[0,0],"ack",1024]],[[[1024,0],"ack"]]]"#
    );
}

#[test]
fn unknown_fields_are_ignored() {
    let request = serde_json::json!([1, {"close": {"consumer": 2, "since": ["later"]}}]);
    assert!(matches!(decode_request(&frame(&request)), Ok((1, Request::Close { consumer: 2 }))));
}

#[test]
fn another_version_is_named_whatever_else_its_hello_holds() {
    let hello = frame(&serde_json::json!({"protocol": 2, "client": [1]}));
    let error = decode_hello(&hello).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("version 2 and the hub version 1"), "{error}");
}

#[test]
fn a_list_that_would_swell_is_refused_before_it_is_decoded() {
    let purge = |count| {
        let command = Command::PurgeDead { queue: "q".parse().unwrap(), ids: Some(vec![1; count]) };
        decode_request(&frame(&(1, Request::Manage(Cow::Owned(command)))))
    };
    assert!(purge(REQUEST_VALUES - 100).is_ok());
    assert_eq!(purge(REQUEST_VALUES).unwrap_err().kind(), ErrorKind::TooLarge);
}

#[test]
fn a_purge_must_state_its_ids_as_a_list_or_null() {
    let purge = |ids: &[u8]| {
        decode_request(
            &[b"\x92\x01\x81\xa6manage\x81\xaapurge_dead\x82\xa5queue\xa1q", ids].concat(),
        )
    };
    assert!(purge(b"\xa3ids\x91\x03").is_ok() && purge(b"\xa3ids\xc0").is_ok());
    assert!(purge(b"\xa2id\x91\x03").is_err(), "a mistyped field would purge everything");
    assert!(purge(b"\xa3ids\xc4\x01\x03").is_err(), "binary data escapes the limit on values");
}

#[test]
fn a_large_payload_is_one_value() {
    let request = publish(1, vec![publication("a", 2 * REQUEST_VALUES)]);
    assert!(decode_request(&frame(&(1, request))).is_ok());
}

#[test]
fn deep_nesting_in_an_unknown_field_is_an_error() {
    let deep = [b"\x92\x01\x81\xa5close\x81\xa1x".to_vec(), vec![0x91; 100_000]].concat();
    assert!(decode_request(&deep).unwrap_err().to_string().contains("depth"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_frame_gives_a_short_error_or_a_request_that_survives_encoding(
        bytes in prop_oneof![vec(any::<u8>(), 0..64), damaged(select(sample_frames()))],
    ) {
        prop_assert!(decode_hello(&bytes).is_err());
        match decode_request(&bytes) {
            Ok(request) => prop_assert!(decode_request(&frame(&request)).is_ok()),
            Err(error) => {
                let message = error.to_string();
                prop_assert!(message.len() < 2_048 && !message.contains(char::is_control));
            }
        }
    }
}
