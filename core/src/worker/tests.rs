use super::*;
use crate::{
    Bytes, ContentType, Headers, MessageId, Retry,
    transport::{Terms, Timestamp, Window},
};

const SECOND: Duration = Duration::from_secs(1);

fn worker(concurrency: usize, keyed: bool) -> Worker {
    let retry = Retry::attempts(2).backoff(SECOND, SECOND).into();
    let concurrency = Some(concurrency);
    Worker::new(
        WorkerOptions {
            batch: None,
            concurrency,
            prefetch: None,
            retry,
            keyed,
            shared: true,
            defers_undecodable: None,
            liveness: 30 * SECOND,
        },
        0,
    )
}

fn deliver(
    worker: &mut Worker,
    numbers: impl IntoIterator<Item = u64>,
    key: impl Fn(u64) -> Option<u64>,
) {
    let (id, topic) = (MessageId::generate(), "a".parse().unwrap());
    let message = Envelope::new(
        id,
        topic,
        Timestamp::default(),
        ContentType::BYTES,
        Headers::new(),
        Bytes::new(),
    );
    let mut keyless = Vec::new();
    for number in numbers {
        let delivery = RawDelivery::new(Tag(number, 0), message.clone().unwrap(), 1);
        match key(number) {
            Some(key) => worker.accept_keyed(delivery, Ok(key)),
            None => keyless.push(delivery),
        }
    }
    Run::group(keyless).into_iter().for_each(|run| worker.accept(run));
}

fn number(attempt: &Attempt) -> u64 {
    attempt.job.delivery.tag.0
}

fn failed() -> Ending {
    Ending::Failed("no".into())
}

fn verdicts(worker: &mut Worker) -> Vec<(u64, Verdict)> {
    let mut report = Report::default();
    worker.take_report(&mut report);
    report.outcomes.to_vec().into_iter().map(|outcome| (outcome.tag.0, outcome.verdict)).collect()
}

#[test]
fn nothing_passes_a_retry_in_a_serial_worker() {
    let (mut worker, now) = (worker(1, false), Instant::now());
    deliver(&mut worker, 1..=2, |_| None);
    let first = worker.start(now).unwrap();
    assert_eq!(worker.finish(now, first, failed()), Some(SECOND));
    assert!(worker.start(now).is_none());
    assert_eq!(worker.next_due(), Some(now + SECOND));

    let again = worker.start(now + SECOND).unwrap();
    assert_eq!((number(&again), again.job.attempts), (1, 2));
    assert_eq!(worker.finish(now, again, failed()), None);
    assert_eq!(verdicts(&mut worker), [(1, Verdict::DeadLetter(Box::new(Failure::new("no", 2))))]);
    assert_eq!(number(&worker.start(now).unwrap()), 2);
}

#[test]
fn blocked_messages_widen_the_window_so_that_other_keys_arrive() {
    let mut worker = worker(2, true);
    deliver(&mut worker, 1..=5, |_| Some(7));
    assert_eq!(worker.window().messages, 2 + 4);
    deliver(&mut worker, 6..=5_000, |_| Some(7));
    assert_eq!(worker.window().messages, limits::PACED_PREFETCH);
}

#[test]
fn the_window_follows_the_pace_and_a_slowed_worker_hands_back() {
    let mut worker = worker(1, false);
    assert_eq!(worker.window().messages, 1);
    (0..2_000).for_each(|_| worker.observe(Duration::from_micros(1), 1));
    assert_eq!(worker.window().messages, limits::PACED_PREFETCH);

    deliver(&mut worker, 1..=100, |_| None);
    worker.observe(SECOND, 1);
    assert_eq!(verdicts(&mut worker), (1..=100).map(|n| (n, Verdict::Release)).collect::<Vec<_>>());
    worker.traded(worker.window());
    assert_eq!(worker.window().messages, 1);
}

#[test]
fn deliveries_that_cross_a_release_go_back_too() {
    let (mut worker, now) = (worker(1, false), Instant::now());
    deliver(&mut worker, [1], |_| None);
    let run = worker.start(now).unwrap();
    worker.finish(now, run, Ending::Released);
    assert_eq!(verdicts(&mut worker), [(1, Verdict::Release)]);

    deliver(&mut worker, [2], |_| None);
    worker.traded(Window::of(0));
    assert_eq!(worker.window().messages, 0);
    assert_eq!(verdicts(&mut worker), [(2, Verdict::Release)]);
    worker.traded(Window::of(0));
    assert_eq!(worker.window().messages, 1);
}

#[test]
fn a_disowned_run_keeps_its_key_and_loses_its_outcome() {
    let (mut worker, now) = (worker(4, true), Instant::now());
    deliver(&mut worker, 1..=3, |n| Some(n % 2));
    let stale = worker.start(now).unwrap();
    worker.disown(false);
    assert_eq!(worker.held().count(), 0);

    deliver(&mut worker, [1], |n| Some(n % 2));
    assert!(worker.start(now).is_none());
    worker.finish(now, stale, Ending::Done);
    assert_eq!(verdicts(&mut worker), []);
    assert_eq!(number(&worker.start(now).unwrap()), 1);
}

#[test]
fn a_failure_during_a_rewind_keeps_its_count_of_attempts() {
    let (mut worker, now) = (worker(2, false), Instant::now());
    deliver(&mut worker, 1..=100, |_| None);
    let run = worker.start(now).unwrap();
    worker.observe(SECOND, 1);
    assert_eq!(worker.window().messages, 0);
    assert_eq!(worker.finish(now, run, failed()), Some(SECOND));
    assert_eq!(worker.start(now + SECOND).unwrap().job.attempts, 2);
}

/// A quick worker's attempt that has passed two of its five messages.
fn among_followers() -> (Worker, Attempt, Instant) {
    let (mut worker, now) = (worker(1, false), Instant::now());
    worker.observe(Duration::from_nanos(100), 1);
    deliver(&mut worker, 1..=5, |_| None);
    let mut attempt = worker.start(now).unwrap();
    assert!(attempt.pass() && attempt.pass());
    assert_eq!(worker.held().count(), 5);
    (worker, attempt, now)
}

#[test]
fn a_follower_that_fails_is_retried_before_those_behind_it() {
    let (mut worker, attempt, now) = among_followers();
    assert_eq!(worker.finish(now, attempt, failed()), Some(SECOND));
    assert_eq!(verdicts(&mut worker), [(1, Verdict::Ack), (2, Verdict::Ack)]);
    let mut again = worker.start(now + SECOND).unwrap();
    assert_eq!((number(&again), again.number(), again.pass()), (3, 2, false));
    worker.finish(now, again, Ending::Done);
    assert_eq!(number(&worker.start(now).unwrap()), 4);
}

#[test]
fn followers_go_back_when_the_worker_closes() {
    let (mut worker, attempt, now) = among_followers();
    worker.close();
    assert!(!worker.may_go_on());
    worker.finish(now, attempt, Ending::Done);
    let mut told = verdicts(&mut worker);
    told.sort_by_key(|(number, _)| *number);
    let (ack, release) = (|n| (n, Verdict::Ack), |n| (n, Verdict::Release));
    assert_eq!(told, [ack(1), ack(2), ack(3), release(4), release(5)]);
}

#[test]
fn an_abort_costs_only_the_follower_at_hand() {
    let (mut worker, attempt, now) = among_followers();
    assert_eq!(worker.abort(), 1);
    worker.finish(now, attempt, Ending::Done);
    let (ack, release) = (|n| (n, Verdict::Ack), |n| (n, Verdict::Release));
    assert_eq!(verdicts(&mut worker), [ack(1), ack(2), release(4), release(5)]);
    assert!(worker.is_resting());
}

#[test]
fn a_worker_in_backoff_hands_back_all_but_the_message_that_failed() {
    let (mut worker, now) = (worker(1, false), Instant::now());
    deliver(&mut worker, 1..=3, |_| None);
    let first = worker.start(now).unwrap();
    worker.finish(now, first, failed());
    let later = worker.advance(now).unwrap();
    assert_eq!((worker.advance(later), worker.window().messages), (None, 0));
    assert_eq!(verdicts(&mut worker), [(2, Verdict::Release), (3, Verdict::Release)]);
    worker.traded(worker.window());
    assert_eq!(worker.window().messages, 0);

    let again = worker.start(later).unwrap();
    assert_eq!((number(&again), again.number()), (1, 2));
    worker.finish(later, again, Ending::Done);
    assert_eq!(worker.window().messages, 1);
}

#[test]
fn a_slow_link_narrows_the_window_in_bytes() {
    let mut worker = worker(1, false);
    worker.fetched(5_000_000, 10 * SECOND);
    assert!(worker.window().bytes <= 250_000);
}

#[test]
fn a_stalled_worker_fetches_again_once_a_retry_frees_a_slot() {
    let (mut worker, now) = (worker(2, false), Instant::now());
    deliver(&mut worker, 1..=3, |_| None);
    let (first, _second) = (worker.start(now).unwrap(), worker.start(now).unwrap());
    let later = worker.advance(now).unwrap();
    worker.advance(later);
    assert_eq!(verdicts(&mut worker), [(3, Verdict::Release)]);
    worker.traded(worker.window());
    worker.finish(later, first, failed());
    assert_eq!(worker.window().messages, 3);
}

#[test]
fn on_a_slow_link_blocked_messages_leave_room_for_others() {
    let (mut worker, now) = (worker(2, true), Instant::now());
    worker.fetched(5_000_000, 10 * SECOND);
    let allowed = worker.window().bytes;
    deliver(&mut worker, 1..=2, |_| Some(7));
    let first = worker.start(now).unwrap();
    let size = first.job.delivery.message.size();
    worker.finish(now, first, failed());
    assert_eq!(worker.window().bytes, allowed + 2 * size);
    while let Some(attempt) = worker.start(now + SECOND) {
        worker.finish(now, attempt, Ending::Done);
    }
    assert_eq!(worker.window().bytes, allowed);
}

#[test]
fn a_worker_that_stalled_before_a_pause_fetches_again_after_it() {
    let (mut worker, now) = (worker(1, false), Instant::now());
    deliver(&mut worker, 1..=2, |_| None);
    let first = worker.start(now).unwrap();
    worker.finish(now, first, Ending::Failed(crate::retry_after(60 * SECOND, "no").into()));
    worker.advance(now);
    worker.advance(now + SECOND);
    for paused in [true, false] {
        worker.accept_terms(Terms { paused, ..Terms::default() }).unwrap();
        verdicts(&mut worker);
        worker.traded(worker.window());
    }
    assert!(worker.window().messages > 0);
}

#[test]
fn a_slow_link_confirms_a_session_but_one_late_answer_does_not() {
    let (mut worker, now, slow) = (worker(1, false), Instant::now(), 12 * SECOND);
    let partition_by = Some(crate::PartitionBy::Key);
    worker.accept_terms(Terms { partition_by, ..Terms::default() }).unwrap();
    deliver(&mut worker, 1..=1, |_| None);
    worker.confirm_session_after(now, slow);
    assert!(worker.start(now + slow).is_none() && worker.is_in_doubt());
    worker.confirm_session_after(now + slow, slow);
    assert!(worker.start(now + 2 * slow).is_some());
}

#[test]
fn a_batch_comes_again_in_its_order_whatever_its_tags_are() {
    let (mut worker, now) = (worker(1, false), Instant::now());
    (worker.options.batch, worker.options.concurrency) = (Some(4), None);
    deliver(&mut worker, [7, 8, 1, 2], |_| None);
    let (mut first, mut again) = (Vec::new(), Vec::new());
    worker.gather(now, &mut first);
    worker.finish_batch(now, first, Err("no".into()), &mut Vec::new());
    worker.gather(now + SECOND, &mut again);
    assert_eq!(Vec::from_iter(again.iter().map(number)), [7, 8, 1, 2]);
}
