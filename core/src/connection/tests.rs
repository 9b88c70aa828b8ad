use super::*;
use crate::transport::Capability;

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
            connection.remember(queue.parse().unwrap(), QueueSpec::default());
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
        while let ConnectionStep::Restore { declaration, .. } = self.connection.next(self.now) {
            queues.push(declaration.queue.to_string());
            self.connection.restored(self.now, answer.clone());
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
    assert_eq!(client.restore(&Err(cut())), ["named"]);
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
