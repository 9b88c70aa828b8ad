use super::*;
use crate::QueueSpec;

struct Client {
    connection: Connection,
    now: Instant,
}

impl Client {
    /// One that has declared a named and a private queue.
    fn new() -> Self {
        let now = Instant::now();
        let mut connection = Connection::new(now, &Settings::default(), Capabilities::all(), 1);
        for queue in ["named", "~private"] {
            connection.declared.remember(queue.parse().unwrap(), QueueSpec::default(), 0);
        }
        Self { connection, now }
    }

    fn connected(&self) -> &Connected {
        self.connection.status().connected().unwrap()
    }

    fn lose(&mut self) {
        let number = self.connected().number;
        self.connection.lost(self.now, number, cut());
    }

    /// Sleeps until the next attempt, and returns how long that took and how long it may take.
    fn await_attempt(&mut self) -> (Duration, Duration) {
        let ConnectionStep::Sleep(until) = self.connection.next(self.now) else {
            panic!("no pause")
        };
        let pause = until - std::mem::replace(&mut self.now, until);
        let ConnectionStep::Reconnect { deadline } = self.connection.next(until) else {
            panic!("no attempt")
        };
        (pause, deadline - until)
    }

    fn reconnect(&mut self, found: Reconnection) {
        self.await_attempt();
        self.connection.reconnected(self.now, Ok((found, Capabilities::default())));
    }

    /// Answers each declaration, and returns the queues that were declared.
    fn restore(&mut self, answer: &Result<QueueSpec>) -> Vec<String> {
        let mut queues = Vec::new();
        while let ConnectionStep::Restore { calls, .. } = self.connection.next(self.now) {
            queues.extend(calls.iter().map(|call| match call {
                RestoreCall::Declare(declaration) => declaration.queue.to_string(),
                RestoreCall::Hold(on) => format!("hold {on}"),
            }));
            self.connection.restored(self.now, vec![answer.clone().map(drop); calls.len()]);
        }
        queues
    }
}

fn cut() -> Error {
    Error::new(ErrorKind::Disconnected, "cut")
}

#[test]
fn only_what_was_lost_is_declared_again() {
    for (found, lost) in [
        (Reconnection::Resumed, &[][..]),
        (Reconnection::Lapsed, &["~private"]),
        (Reconnection::StateLost, &["named", "~private"]),
    ] {
        let mut client = Client::new();
        client.lose();
        client.reconnect(found);
        assert_eq!(client.restore(&Ok(QueueSpec::default())), lost);
        let is_held = client.connected().publishes_held_until.is_some();
        assert_eq!(is_held, found == Reconnection::StateLost);
    }
}

#[test]
fn lost_state_is_not_forgotten_when_restoring_is_cut_off() {
    let mut client = Client::new();
    client.lose();
    client.reconnect(Reconnection::StateLost);
    assert_eq!(client.restore(&Err(cut())), ["named", "~private"]);
    client.reconnect(Reconnection::Resumed);
    assert_eq!(client.restore(&Ok(QueueSpec::default())), ["named", "~private"]);
    assert_eq!(client.connected().epoch, 1);
}

#[test]
fn capabilities_are_those_of_the_latest_connection() {
    let mut client = Client::new();
    assert!(client.connected().capabilities.contains(Capability::Pipelining));
    client.lose();
    client.reconnect(Reconnection::Resumed);
    client.restore(&Ok(QueueSpec::default()));
    assert!(!client.connected().capabilities.contains(Capability::Pipelining));
}

#[test]
fn pauses_and_attempts_grow_up_to_their_limits() {
    let mut client = Client::new();
    client.lose();
    let mut attempt = || {
        let times = client.await_attempt();
        client.connection.timed_out(client.now);
        times
    };
    let all: Vec<_> = (0..20).map(|_| attempt()).collect();
    assert!(all[0].0 <= 2 * FIRST_PAUSE && all[19].0 >= limits::RECONNECT_PERIOD / 2);
    let is_bounded =
        |&(pause, limit)| pause <= limits::RECONNECT_PERIOD && limit <= LONGEST_ATTEMPT;
    assert!(all.iter().all(is_bounded));
}

#[test]
fn late_news_of_an_old_connection_is_ignored() {
    let mut client = Client::new();
    client.lose();
    client.reconnect(Reconnection::Resumed);
    client.restore(&Ok(QueueSpec::default()));
    client.connection.lost(client.now, 0, cut());
    assert!(client.connection.status().is_on(1));
}

#[test]
fn publishes_are_held_from_the_first_declaration_to_the_last_answer() {
    let mut client = Client::new();
    client.lose();
    client.await_attempt();
    client.connection.reconnected(client.now, Ok((Reconnection::StateLost, Capabilities::all())));
    let calls = client.restore(&Ok(QueueSpec::default()));
    assert_eq!(calls, ["hold true", "named", "~private", "hold false"]);
}

#[test]
fn what_others_changed_is_restored_unless_this_client_knows_better() {
    let mut declared = Declared::default();
    let [changed, deleted, renewed] =
        ["changed", "deleted", "renewed"].map(|it| it.parse::<QueueName>().unwrap());
    let of = |capacity| QueueSpec { capacity: Some(capacity), ..QueueSpec::default() };
    for queue in [&changed, &deleted, &renewed] {
        declared.remember(queue.clone(), of(1), 0);
    }
    assert_eq!(declared.begin_refresh(), None);
    declared.note_change();
    assert_eq!(declared.begin_refresh().unwrap().len(), 3);
    declared.remember(renewed.clone(), of(3), declared.begin_declaring());
    declared.refresh(&changed, Some(of(2)));
    declared.refresh(&deleted, None);
    assert_eq!(declared.begin_refresh(), None);
    declared.refresh(&renewed, None);
    assert!(declared.begin_refresh().is_some());
    let restored: Vec<_> = declared.declarations(|_| true).map(|it| (it.queue, it.spec)).collect();
    assert_eq!(restored, [(changed, of(2)), (renewed, of(3))]);
}
