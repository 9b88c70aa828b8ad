//! Timed messages, and the faults that must end no session.

use super::*;
use crate::{
    history::TimedEvent,
    schedule::{ClientFault, NetworkFault},
    timed::{LADDER, Purpose, delay},
};

const DELAYED: u32 = 0;
const CANCELLED: u32 = 1;
const RETRIED: u32 = 2;
const EXHAUSTED: u32 = 3;
const REPEATED: u32 = 4;
const SENT: Time = 30 * SECOND;

impl Run {
    /// With one timed message of each purpose, whose attempts are a second apart.
    fn timed() -> Self {
        let mut run = Self::sound();
        for number in 0..5 {
            run.timed_event(SENT, number, TimedEvent::Sending);
            run.timed_event(SENT + 1, number, TimedEvent::Confirmed { is_duplicate: false });
            for attempt in
                (1..=Purpose::of(key(number)).last_attempt()).filter(|_| number != CANCELLED)
            {
                run.attempt(SENT + Time::from(attempt) * SECOND, number, attempt, 1);
            }
        }
        run.timed_event(SENT + 2, CANCELLED, TimedEvent::Cancelling)
            .timed_event(SENT + 3, CANCELLED, TimedEvent::Cancelled(1))
            .timed_event(SENT + 4 * SECOND, EXHAUSTED, TimedEvent::Dead(3))
            .timed_event(SENT + 2, REPEATED, TimedEvent::Sending)
            .timed_event(SENT + 3, REPEATED, TimedEvent::Confirmed { is_duplicate: true });
        run
    }

    fn timed_event(&mut self, time: Time, number: u32, event: TimedEvent) -> &mut Self {
        self.add(time, CONSUMER, Record::Timed(key(number), event))
    }

    fn attempt(&mut self, began: Time, number: u32, attempt: u32, deliveries: u32) -> &mut Self {
        self.timed_event(began, number, TimedEvent::Handled { attempt, deliveries, began })
    }

    fn without_attempt(&mut self, number: u32, lost: u32) -> &mut Self {
        self.0.retain(|Entry(.., record)| {
            !matches!(record, Record::Timed(it, TimedEvent::Handled { attempt, .. }) if (it.1, *attempt) == (number, lost))
        });
        self
    }

    fn replace(&mut self, old: TimedEvent, new: TimedEvent) -> &mut Self {
        self.edit(|record| match record {
            Record::Timed(_, event) if *event == old => *event = new,
            _ => {}
        })
    }
}

#[test]
fn sound_timed_messages_pass() {
    let summary = Run::timed().summary(0);
    assert_eq!((summary.timed, summary.violations.len()), (5, 0), "{summary}");
}

#[test]
fn a_delay_or_a_pause_that_is_cut_short_is_caught_unless_the_clock_jumped() {
    let (half_a_delay, half_a_pause) = (delay(key(DELAYED)) / 2, LADDER[1] / 2);
    let cases = [
        (DELAYED, 1, SENT + half_a_delay.as_micros() as Time),
        (RETRIED, 3, SENT + 2 * SECOND + half_a_pause.as_micros() as Time),
    ];
    for (number, attempt, began) in cases {
        let mut run = Run::timed();
        run.without_attempt(number, attempt).attempt(began, number, attempt, 1);
        assert_eq!(run.violations(), [Violation::Early]);
        let jump = Fault::Server(ServerFault::JumpClock);
        assert_eq!(run.fault(jump, SENT - 5 * SECOND).violations(), [Violation::Early]);
        assert_eq!(run.fault(jump, began - 9).violations(), []);
    }
}

#[test]
fn a_message_is_either_cancelled_or_delivered() {
    let came = Run::timed().attempt(SENT + SECOND, CANCELLED, 1, 1).violations();
    assert_eq!(came, [Violation::Uncancelled]);
    let neither =
        Run::timed().replace(TimedEvent::Cancelled(1), TimedEvent::Cancelled(0)).violations();
    assert_eq!(neither, [Violation::Loss]);
}

#[test]
fn a_stored_retry_has_exactly_its_attempts() {
    let later = SENT + 5 * SECOND;
    assert_eq!(Run::timed().without_attempt(RETRIED, 2).violations(), [Violation::WrongAttempts]);
    assert_eq!(Run::timed().attempt(later, RETRIED, 4, 1).violations(), [Violation::WrongAttempts]);
    let died_young = Run::timed().replace(TimedEvent::Dead(3), TimedEvent::Dead(2)).violations();
    assert_eq!(died_young, [Violation::WrongAttempts]);
    assert_eq!(Run::timed().without_attempt(RETRIED, 3).violations(), [Violation::Loss]);
    assert_eq!(
        Run::timed().attempt(later, RETRIED, 3, 2).violations(),
        [Violation::NeedlessRepeat]
    );
}

#[test]
fn what_is_published_once_is_stored_once() {
    let [skipped, stored] =
        [true, false].map(|is_duplicate| TimedEvent::Confirmed { is_duplicate });
    assert_eq!(Run::timed().replace(skipped, stored).violations(), [Violation::Duplicate]);
    assert_eq!(
        Run::timed().attempt(SENT + 2 * SECOND, REPEATED, 1, 1).violations(),
        [Violation::Duplicate]
    );
}

#[test]
fn a_failover_excuses_a_timed_message_only_while_it_is_under_way() {
    let lost_at = |since| {
        Run::timed()
            .without_attempt(DELAYED, 1)
            .lose_state(StateLoss::Failover, since, &[])
            .violations()
    };
    assert_eq!((lost_at(SENT), lost_at(SENT + 9 * SECOND)), (vec![], vec![Violation::Loss]));
}

#[test]
fn a_blocked_handler_or_a_slow_link_ends_no_session() {
    let lapse_after = |fault| {
        Run::sound()
            .fault(fault, SENT)
            .add(SENT + SECOND, CONSUMER, Record::Event(BusEvent::Lapsed))
            .violations()
    };
    assert_eq!(lapse_after(Fault::Client(ClientFault::BlockHandler)), [Violation::NeedlessLapse]);
    assert_eq!(lapse_after(Fault::Network(NetworkFault::Slow)), [Violation::NeedlessLapse]);
    assert_eq!(lapse_after(Fault::Network(NetworkFault::Silence)), []);
}
