//! Requests through the real [`Requester`], and their replies.

use std::{cell::Cell, collections::BTreeMap, rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use dotroute_chaos::history::{ProcessId, SECOND, Time};
use dotroute_core::{
    ContentType, Declaration, Envelope, ErrorKind, Headers, MessageId, OnExpiry, Overflow,
    QueueSpec, Receipt,
    internal::{
        Attempt, CORRELATION_ID, Ending, FAILED, PendingRequest, Phase, REPLY_STATUS, REPLY_TO,
        Requester, Subscriber,
    },
    transport::{Publication, Timing},
};

use super::publishing::{Publishing, Sender};
use crate::{
    plan::CALM,
    queues::{ASKED, REPLIED},
    world::World,
};

/// A request with a shorter timeout may meet it without any fault.
const AMPLE_TIME: Time = 2 * SECOND;

pub(super) fn declaration() -> Result<Declaration> {
    let mut spec = QueueSpec::default();
    spec.bindings.insert(ASKED.parse()?);
    spec.on_expiry = Some(OnExpiry::Drop);
    Ok(Declaration::new(ASKED.parse()?, spec))
}

pub(super) fn inbox(process: ProcessId) -> Result<Declaration> {
    let mut spec = QueueSpec::default();
    spec.overflow = Some(Overflow::DropOldest);
    Ok(Declaration::new(format!("~replies-{process}").parse()?, spec))
}

/// The replier reports a failure for these.
fn fails(id: &str) -> bool {
    id.ends_with('7')
}

fn message(world: &World, id: &str, topic: &str, headers: Headers) -> Result<Envelope> {
    let (now, payload) = (world.clocks().wall, id.to_owned().into());
    Ok(Envelope::new(
        MessageId::new(id)?,
        topic.parse()?,
        now,
        ContentType::BYTES,
        headers,
        payload,
    )?)
}

#[derive(Default)]
pub(super) struct Asking {
    machine: Requester<String>,
    open: BTreeMap<String, OpenRequest>,
    asked: u64,
    next_request: Time,
}

struct OpenRequest {
    request: PendingRequest,
    began: Time,
    deadline: Time,
    has_left: Rc<Cell<bool>>,
}

impl Asking {
    /// Takes the replies, and does what is due. Returns when something next is.
    pub(super) fn drive(
        &mut self,
        world: &mut World,
        inbox: &mut Subscriber,
        publishing: &mut Publishing,
    ) -> Result<Option<Time>> {
        while let Some(mut attempt) = inbox.start(world.instant()) {
            inbox.narrow(&mut attempt);
            if let Some(id) = self.machine.caller_of(attempt.message()) {
                let request = &self.open.get(&id).context("a reply went to nobody")?.request;
                let answer = request.replied(attempt.message().clone());
                self.conclude(world, &id, answer)?;
            }
            inbox.finish(world.instant(), attempt, Ending::Done, None);
        }
        while let Some((id, it)) = self.open.iter().find(|(_, it)| it.deadline <= world.now) {
            self.conclude(world, &id.clone(), Err(it.request.timed_out()))?;
        }
        if inbox.phase() == Phase::Consuming {
            self.machine.open_inbox(inbox.queue().clone());
        }
        if world.now >= self.next_request {
            self.next_request = world.within(world.plan.burst_gap);
            self.ask(world, publishing)?;
        }
        let next = Some(self.next_request).filter(|_| world.now < CALM.end);
        Ok(self.open.values().map(|it| it.deadline).chain(next).min())
    }

    fn ask(&mut self, world: &mut World, publishing: &mut Publishing) -> Result<()> {
        let Some(inbox) = self.machine.inbox().filter(|_| world.now < CALM.end) else {
            return Ok(());
        };
        self.asked += 1;
        let (id, time) = (format!("{inbox}-{}", self.asked), world.rng.u64(1..2 * AMPLE_TIME));
        let headers = [(REPLY_TO.to_owned(), inbox.to_string())].into();
        let mut publication = Publication::new(message(world, &id, ASKED, headers)?, None);
        let timeout = Duration::from_micros(time);
        let mut timing = Timing::default();
        timing.expire_in(world.instant(), timeout);
        publication.timing = Some(Box::new(timing));

        let (request, has_left) = (PendingRequest::new(ASKED.into(), timeout), Rc::default());
        let (began, deadline) = (world.now, world.now + time);
        self.machine.expect(id.clone(), id.clone());
        publishing.push(world, publication, Sender::Request(id.clone(), Rc::clone(&has_left)));
        self.open.insert(id, OpenRequest { request, began, deadline, has_left });
        Ok(())
    }

    pub(super) fn published(
        &mut self,
        world: &mut World,
        id: &str,
        answer: dotroute_core::Result<Receipt>,
    ) -> Result<()> {
        match self.open.get_mut(id).map(|it| it.request.published(answer)) {
            Some(Err(error)) => self.conclude(world, id, Err(error)),
            _ => Ok(()),
        }
    }

    fn conclude(
        &mut self,
        world: &mut World,
        id: &str,
        answer: dotroute_core::Result<Envelope>,
    ) -> Result<()> {
        let OpenRequest { began, deadline, has_left, .. } =
            self.open.remove(id).with_context(|| format!("{id} ended twice"))?;
        has_left.set(true);
        self.machine.forget(id);
        let may_go_unanswered = !CALM.contains(&began) || deadline < began + AMPLE_TIME;
        let is_right = match &answer {
            Ok(reply) => reply.payload() == id && !fails(id),
            Err(error) if error.kind() == ErrorKind::ReplierFailed => {
                error.to_string().ends_with(id) && fails(id)
            }
            Err(error) => {
                may_go_unanswered && (error.is_transient() || error.kind() == ErrorKind::Unrouted)
            }
        };
        ensure!(is_right, "the request {id}, made at {began}, ended with {answer:?}");
        world.replies += u64::from(answer.is_ok());
        Ok(())
    }

    pub(super) fn is_done(&self) -> bool {
        self.open.is_empty()
    }
}

/// Handles one request at a time, until its reply is confirmed.
#[derive(Default)]
pub(super) struct Replying(Option<Attempt>);

impl Replying {
    pub(super) fn drive(
        &mut self,
        world: &mut World,
        requests: &mut Subscriber,
        publishing: &mut Publishing,
    ) -> Result<()> {
        let Some(mut attempt) = requests.start(world.instant()) else { return Ok(()) };
        requests.narrow(&mut attempt);
        let (id, queue) = (attempt.message().id().to_string(), attempt.message().header(REPLY_TO));
        let mut headers = Headers::from([(CORRELATION_ID.to_owned(), id.clone())]);
        headers.extend(fails(&id).then(|| (REPLY_STATUS.to_owned(), FAILED.to_owned())));
        let queue = queue.context("a request names no queue")?.parse()?;
        let reply = Publication::new(message(world, &id, REPLIED, headers)?, Some(queue));
        publishing.push(world, reply, Sender::Reply);
        ensure!(self.0.replace(attempt).is_none(), "two requests ran at once");
        Ok(())
    }

    pub(super) fn published(
        &mut self,
        world: &World,
        requests: &mut Subscriber,
        answer: dotroute_core::Result<Receipt>,
    ) -> Result<()> {
        let ending = match answer {
            Err(error) if error.kind() != ErrorKind::NotFound => Ending::Failed(error.into()),
            _ => Ending::Done,
        };
        let attempt = self.0.take().context("a reply was answered twice")?;
        requests.finish(world.instant(), attempt, ending, None);
        Ok(())
    }
}
