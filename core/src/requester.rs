//! A client's requests as synchronous state: which reply is whose, and what each caller is told.

use std::time::Duration;

use hashbrown::HashMap;

use crate::{Envelope, Error, ErrorKind, QueueName, Receipt, Result};

/// The queue that a request's reply is offered to.
pub const REPLY_TO: &str = "reply-to";
/// The id of the request that a reply answers.
pub const CORRELATION_ID: &str = "correlation-id";
/// If it is [`FAILED`], the reply's payload is the text of an error.
pub const REPLY_STATUS: &str = "reply-status";
pub const FAILED: &str = "error";

/// The requests that await a reply, and the private queue on which those come. `C` stands for whoever
/// waits for one.
#[derive(Debug)]
pub struct Requester<C> {
    inbox: Option<QueueName>,
    /// An entry lasts only as long as its caller waits.
    waiting: HashMap<String, C>,
    has_asked: bool,
    late: u64,
}

impl<C> Default for Requester<C> {
    fn default() -> Self {
        Self { inbox: None, waiting: HashMap::new(), has_asked: false, late: 0 }
    }
}

impl<C> Requester<C> {
    /// The queue for replies, if it is open.
    pub fn inbox(&self) -> Option<&QueueName> {
        self.inbox.as_ref()
    }

    pub fn open_inbox(&mut self, queue: QueueName) {
        self.inbox = Some(queue);
    }

    /// Whether the queue has been used since the last call.
    pub fn take_use(&mut self) -> bool {
        std::mem::take(&mut self.has_asked) || !self.waiting.is_empty()
    }

    /// Returns those who can get no reply any more.
    pub fn close_inbox(&mut self) -> Vec<C> {
        self.inbox = None;
        self.waiting.drain().map(|(_, caller)| caller).collect()
    }

    /// Comes before the publish, so that the queue cannot go for being unused.
    pub fn expect(&mut self, id: String, caller: C) {
        self.waiting.insert(id, caller);
        self.has_asked = true;
    }

    /// For a caller that has stopped waiting.
    pub fn forget(&mut self, id: &str) {
        self.waiting.remove(id);
        if self.waiting.is_empty() {
            self.waiting.shrink_to(64);
        }
    }

    /// Who waits for this reply. If nobody does, it counts as late.
    pub fn caller_of(&mut self, reply: &Envelope) -> Option<C> {
        let caller = reply.header(CORRELATION_ID).and_then(|id| self.waiting.remove(id));
        self.late += u64::from(caller.is_none());
        caller
    }

    pub fn late(&self) -> u64 {
        self.late
    }
}

/// One request, from its publish to its end.
#[derive(Debug)]
pub struct PendingRequest {
    topic: String,
    timeout: Duration,
    /// Why some of its queues did not take it.
    refusal: Option<Error>,
}

impl PendingRequest {
    pub fn new(topic: String, timeout: Duration) -> Self {
        Self { topic, timeout, refusal: None }
    }

    /// Takes the answer to its publish, and fails if no reply can come.
    pub fn published(&mut self, answer: Result<Receipt>) -> Result<()> {
        match answer {
            Ok(receipt) if receipt.queues() == 0 => {
                let cause = format!(
                    "no queue is bound for the request {:?}; start its replier",
                    self.topic
                );
                Err(Error::new(ErrorKind::Unrouted, cause))
            }
            // The replier may be among the queues that took it.
            Err(error) if error.receipt().is_some_and(|it| it.queues() > 0) => {
                self.refusal = Some(error);
                Ok(())
            }
            answer => answer.map(drop),
        }
    }

    pub fn timed_out(&self) -> Error {
        let Self { topic, timeout, refusal } = self;
        let usual = "check that its replier runs, or allow it longer".to_owned();
        let advice = refusal.as_ref().map_or(usual, Error::to_string);
        let cause = format!("the request {topic:?} had no reply in {timeout:?}; {advice}");
        Error::new(ErrorKind::Timeout, cause).perhaps_stored()
    }

    /// Fails if the reply says that the replier did.
    pub fn replied(&self, reply: Envelope) -> Result<Envelope> {
        if reply.header(REPLY_STATUS) != Some(FAILED) {
            return Ok(reply);
        }
        let reason = reply
            .decode()
            .unwrap_or_else(|_| String::from_utf8_lossy(reply.payload()).into_owned());
        let cause = format!("the request {:?} failed: {reason}", self.topic);
        Err(Error::new(ErrorKind::ReplierFailed, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ContentType, MessageId, timestamp::Timestamp};

    fn reply(name: &str, value: &str) -> Envelope {
        let (id, topic) = (MessageId::generate(), "a".parse().unwrap());
        let headers = [(name.to_owned(), value.to_owned())].into();
        Envelope::new(id, topic, Timestamp::default(), ContentType::BYTES, headers, "no".into())
            .unwrap()
    }

    #[test]
    fn only_the_first_reply_in_time_reaches_a_caller() {
        let mut requester = Requester::default();
        requester.expect("1".into(), 'a');
        requester.expect("2".into(), 'b');
        requester.forget("2");
        let callers = ["1", "1", "2"].map(|id| requester.caller_of(&reply(CORRELATION_ID, id)));
        assert_eq!((callers, requester.late()), ([Some('a'), None, None], 2));
        assert_eq!([requester.take_use(), requester.take_use()], [true, false]);
    }

    #[test]
    fn only_one_status_means_a_failure() {
        let request = PendingRequest::new("a".into(), Duration::MAX);
        assert!(request.replied(reply(REPLY_STATUS, "ok")).is_ok());
        let error = request.replied(reply(REPLY_STATUS, FAILED)).unwrap_err();
        assert_eq!(error.to_string(), r#"the request "a" failed: no"#);
    }
}
