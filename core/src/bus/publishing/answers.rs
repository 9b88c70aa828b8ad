//! Where publishes wait for their answers. Those of a whole batch are given under one lock.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;
use slab::Slab;

use crate::{Error, Receipt, Result, limits, publisher::Caller};

/// It keeps room for so many when none waits.
const KEPT_SLOTS: usize = 4 * limits::BATCH_MESSAGES;

#[derive(Default)]
pub(super) struct Answers(Arc<Slots>);

type Slots = Mutex<Slab<Slot>>;

/// It is removed by whichever of its two ends is done last.
enum Slot {
    Awaited(Waker),
    Answered(Result<Receipt>),
    Abandoned,
}

/// The publisher's end of a slot.
pub(super) struct AnswerSender {
    slots: Arc<Slots>,
    /// `None` once it has answered.
    key: Option<usize>,
}

/// Resolves to the answer to one publish. It spends none of its task's budget, since a task that had
/// run out would poll and wake all its other publishes in vain.
pub(super) struct PendingAnswer<'a> {
    slots: &'a Slots,
    /// `None` once it has resolved.
    key: Option<usize>,
}

impl Answers {
    /// The answer will wake `waker`, or that of any later poll.
    pub(super) fn expect(&self, waker: &Waker) -> (AnswerSender, PendingAnswer<'_>) {
        let answer = self.insert(Slot::Awaited(waker.clone()));
        (AnswerSender { slots: Arc::clone(&self.0), key: answer.key }, answer)
    }

    #[cold]
    pub(super) fn known(&self, answer: Result<Receipt>) -> PendingAnswer<'_> {
        self.insert(Slot::Answered(answer))
    }

    fn insert(&self, slot: Slot) -> PendingAnswer<'_> {
        PendingAnswer { key: Some(self.0.lock().insert(slot)), slots: &self.0 }
    }

    pub(super) fn give(&self, answers: Vec<(AnswerSender, Result<Receipt>)>) {
        if answers.is_empty() {
            return;
        }
        let (mut wakers, mut unheard) = (Vec::with_capacity(answers.len()), Vec::new());
        let mut slots = self.0.lock();
        for (mut sender, answer) in answers {
            match sender.key.take().map(|key| fill(&mut slots, key, answer)) {
                Some(Ok(waker)) => wakers.push(waker),
                Some(Err(answer)) => unheard.push(answer),
                None => {}
            }
        }
        drop(slots);
        wakers.into_iter().for_each(Waker::wake);
        for error in unheard.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "a publish failed after its caller stopped waiting");
        }
    }
}

/// Returns whom to wake, or else the answer that nobody wants.
fn fill(
    slots: &mut Slab<Slot>,
    key: usize,
    answer: Result<Receipt>,
) -> Result<Waker, Result<Receipt>> {
    match std::mem::replace(&mut slots[key], Slot::Abandoned) {
        Slot::Awaited(waker) => {
            slots[key] = Slot::Answered(answer);
            Ok(waker)
        }
        _ => {
            remove(slots, key);
            Err(answer)
        }
    }
}

fn remove(slots: &mut Slab<Slot>, key: usize) -> Slot {
    let slot = slots.remove(key);
    if slots.is_empty() && slots.capacity() > KEPT_SLOTS {
        *slots = Slab::new();
    }
    slot
}

impl Caller for AnswerSender {
    fn has_left(&self) -> bool {
        self.key.is_none_or(|key| matches!(self.slots.lock()[key], Slot::Abandoned))
    }
}

impl Drop for AnswerSender {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            let filled = fill(&mut self.slots.lock(), key, Err(Error::closed().perhaps_stored()));
            filled.into_iter().for_each(Waker::wake);
        }
    }
}

impl Future for PendingAnswer<'_> {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(key) = self.key else { return Poll::Pending };
        let mut slots = self.slots.lock();
        if let Slot::Awaited(waker) = &mut slots[key] {
            // Dropping a waker can drop a task, and with it another publish.
            let old = (!waker.will_wake(cx.waker()))
                .then(|| std::mem::replace(waker, cx.waker().clone()));
            drop(slots);
            drop(old);
            return Poll::Pending;
        }
        self.key = None;
        match remove(&mut slots, key) {
            Slot::Answered(answer) => Poll::Ready(answer),
            _ => Poll::Pending,
        }
    }
}

impl Drop for PendingAnswer<'_> {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let mut slots = self.slots.lock();
        let slot = match slots[key] {
            Slot::Answered(_) => remove(&mut slots, key),
            _ => std::mem::replace(&mut slots[key], Slot::Abandoned),
        };
        drop(slots);
        drop(slot);
    }
}

#[test]
fn a_slot_goes_whichever_end_is_done_last() {
    use futures::FutureExt;

    let (answers, failure) = (Answers::default(), || Err(Error::invalid("no")));
    let expect = || answers.expect(Waker::noop());
    let [(heard, mut answer), (unread, unreading), (unheard, gone), (dropped, orphan)] =
        [(); 4].map(|()| expect());
    assert!((&mut answer).now_or_never().is_none());
    drop(gone);
    assert!(unheard.has_left() && !heard.has_left());
    answers.give(vec![(heard, failure()), (unread, failure()), (unheard, failure())]);
    drop((unreading, dropped));
    assert_eq!(answer.now_or_never().unwrap().unwrap_err().to_string(), "no");
    assert!(orphan.now_or_never().unwrap().unwrap_err().may_be_stored());
    assert!(answers.0.lock().is_empty());
}
