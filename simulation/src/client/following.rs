//! Keeps the real `Declared` up with what others do to queues, and changes one for them to follow.

use std::borrow::Cow::Owned;

use anyhow::{Result, bail};
use dotroute_chaos::{
    history::{SECOND, Time},
    workload::Queue,
};
use dotroute_core::{
    QueueName,
    internal::{
        Connection,
        protocol::{Reply, Request},
    },
    transport::{Answer, Command, Query},
};

use super::endpoint::{Context, Endpoint, Waiter};
use crate::{plan::FAULTY_TIME, queues};

/// No message is sent there.
const SPARE_PATTERNS: [&str; 3] = ["spare.a", "spare.b", "spare.c"];

#[derive(Default)]
pub(super) struct Following {
    /// The queues that it has asked about, and on which connection.
    asked: Option<(Vec<QueueName>, u64)>,
    next_change: Time,
    pub(super) is_possible: bool,
}

impl Following {
    pub(super) fn drive(
        &mut self,
        cx: &mut Context<'_>,
        connection: &mut Connection,
        endpoint: &mut Endpoint,
    ) -> Result<()> {
        let Some(number) = connection.status().connected().map(|it| it.number) else {
            return Ok(());
        };
        self.asked.take_if(|(_, asked_on)| *asked_on != number);
        if self.is_possible
            && self.asked.is_none()
            && let Some(queues) = connection.declared.begin_refresh()
        {
            endpoint.call(
                cx,
                Waiter::Refresh,
                Request::Inspect(Owned(Query::Specs(queues.clone()))),
            );
            self.asked = Some((queues, number));
        }
        if (self.next_change..FAULTY_TIME).contains(&cx.world.now) {
            self.next_change = cx.world.within(10 * SECOND);
            let pattern = SPARE_PATTERNS[cx.world.rng.usize(..SPARE_PATTERNS.len())].parse()?;
            let mut declaration = queues::declaration(Queue::Shared, &cx.world.plan)?;
            let request = if cx.world.one_in(2) {
                declaration.spec.bindings.insert(pattern);
                Request::Declare(Owned(declaration))
            } else {
                Request::Manage(Owned(Command::Unbind { queue: declaration.queue, pattern }))
            };
            endpoint.call(cx, Waiter::Nobody, request);
            // The hub does not tell a client of its own changes.
            connection.declared.note_change();
        }
        Ok(())
    }

    pub(super) fn answered(&mut self, connection: &mut Connection, reply: Reply) -> Result<()> {
        let (Some((queues, _)), Reply::Answer(Answer::Specs(specs))) = (self.asked.take(), reply)
        else {
            bail!("a refresh had the wrong answer");
        };
        queues.iter().zip(specs).for_each(|(queue, spec)| connection.declared.refresh(queue, spec));
        Ok(())
    }
}
