//! How a handler says that it failed.

use std::{any::Any, collections::BTreeMap, error::Error, fmt, sync::Arc, time::Duration};

use futures::{TryFutureExt, future::ErrInto};

use crate::limits;

type Cause = Box<dyn Error + Send + Sync>;

/// What a handler returns: `Ok` acknowledges the message.
pub type HandlerResult = Result<(), HandlerError>;

/// A handler's failure. `?` makes one from any error, an `anyhow::Error` or a string.
#[derive(Clone, Debug)]
pub struct HandlerError {
    pub(crate) reason: String,
    pub(crate) is_permanent: bool,
    pub(crate) pause: Option<Pause>,
    /// If only some members of a batch failed.
    pub(crate) members: Option<Members>,
}

/// By their places in the batch.
type Members = Arc<BTreeMap<usize, HandlerError>>;

/// The pause that a handler named, or that it may get.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pause {
    RetryAfter(Duration),
    Snooze(Duration),
    /// Another consumer may be able to decode it.
    Undecodable,
}

impl HandlerError {
    pub(crate) fn from_panic(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        format!("panicked: {}", text.unwrap_or("with no message")).into()
    }

    /// Whether it is an empty list of a batch's failed members.
    pub(crate) fn names_no_member(&self) -> bool {
        self.members.as_ref().is_some_and(|members| members.is_empty())
    }

    /// Trying again could not mend it, though another consumer might.
    #[cold]
    pub(crate) fn undecodable(self) -> Self {
        Self { is_permanent: true, pause: Some(Pause::Undecodable), ..self }
    }
}

/// A [`HandlerError`] on its way through code that wants an [`Error`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Carried(pub(crate) HandlerError);

impl<E: Into<Cause>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut this =
            Self { reason: String::new(), is_permanent: false, pause: None, members: None };
        let mut is_explained = false;
        for cause in std::iter::successors(Some(&*error as &dyn Error), |&cause| cause.source()) {
            this.is_permanent |= cause.is::<Marker>();
            this.pause = this.pause.or(cause.downcast_ref::<PauseMarker>().map(|it| it.pause));
            if let Some(Carried(inner)) = cause.downcast_ref() {
                this.is_permanent |= inner.is_permanent;
                (this.pause, this.members) = (this.pause.or(inner.pause), inner.members.clone());
            }
            // Our own errors name their cause, and many others end with its text.
            if std::mem::replace(&mut is_explained, cause.is::<crate::Error>()) {
                is_explained = true;
                continue;
            }
            let text = cause.to_string();
            if this.reason.is_empty() {
                this.reason = text;
            } else if !this.reason.ends_with(&text) {
                this.reason = format!("{}: {text}", this.reason);
            }
        }
        this
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

/// Fits a function with an error type of its own, such as `anyhow::Error`, wherever a handler goes.
///
/// ```
/// # use dotroute_core::{Bus, Message, Result, fallible};
/// async fn close(account: Message<u64>) -> anyhow::Result<()> {
///     Ok(())
/// }
/// # async fn run(bus: Bus) -> Result<()> {
/// bus.queue("ledger").on("account.closed", fallible(close)).start().await?;
/// # Ok(()) }
/// ```
pub fn fallible<I, R, E, F, H>(handler: H) -> impl Fn(I) -> ErrInto<F, HandlerError> + Send + Sync
where
    H: Fn(I) -> F + Send + Sync,
    F: Future<Output = Result<R, E>>,
    E: Into<HandlerError>,
{
    move |input| handler(input).err_into()
}

/// The error of a [batch handler](crate::QueueBuilder::handle_batch) that failed only for the members at
/// these places, from 0. Each is treated as if a handler of its own had returned its error. The rest
/// are acknowledged, so an empty list is a success. The mark survives wrapping in other errors.
pub fn failed_members<E: Into<HandlerError>>(
    members: impl IntoIterator<Item = (usize, E)>,
) -> FailedMembers {
    let members =
        BTreeMap::from_iter(members.into_iter().map(|(place, error)| (place, error.into())));
    let error = HandlerError::from(format!("{} of the batch failed", members.len()));
    FailedMembers(Carried(HandlerError { members: Some(Arc::new(members)), ..error }))
}

/// An error made by [`failed_members`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FailedMembers(#[source] Carried);

/// Marks an error that no retry can mend, so that the message becomes a dead letter at once.
///
/// The mark survives wrapping in other errors, anyhow's context included.
///
/// ```
/// # use dotroute_core::{HandlerResult, Message, permanent};
/// async fn count(message: Message<String>) -> HandlerResult {
///     let amount: u32 = message.body().parse().map_err(permanent)?;
///     Ok(())
/// }
/// ```
pub fn permanent(error: impl Into<Cause>) -> Permanent {
    Permanent(Marker(error.into()))
}

/// An error marked by [`permanent`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Permanent(#[source] Marker);

/// The mark is a cause of `Permanent`, because a boxed `anyhow::Error` hides its outermost type.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Marker(Cause);

/// Marks an error with the pause until the next attempt, in place of the [`Retry`](crate::Retry)'s
/// own. The attempt is spent, and the policy still says how many there are and where it waits.
///
/// ```
/// # use std::time::Duration;
/// # use dotroute_core::{HandlerResult, Message, retry_after};
/// async fn call(_: Message) -> HandlerResult {
///     Err(retry_after(Duration::from_secs(120), "429 Too Many Requests").into())
/// }
/// ```
pub fn retry_after(pause: Duration, error: impl Into<Cause>) -> Postponed {
    let pause = Pause::RetryAfter(pause.min(limits::LONGEST_DELAY));
    Postponed(PauseMarker { pause, error: error.into() })
}

/// Puts the message off, without spending an attempt: return it as the handler's error.
///
/// It waits in its queue as scheduled, and then joins the tail. Under `order_by` or partitions, and on a
/// single-active queue without stored retries, it waits in the worker and keeps its place.
pub fn snooze(pause: Duration) -> Postponed {
    let pause = Pause::Snooze(pause.min(limits::LONGEST_DELAY));
    Postponed(PauseMarker { pause, error: "snoozed".into() })
}

/// An error marked by [`retry_after`] or [`snooze`]. The mark survives wrapping in other errors.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Postponed(#[source] PauseMarker);

#[derive(Debug)]
struct PauseMarker {
    pause: Pause,
    error: Cause,
}

impl fmt::Display for PauseMarker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl Error for PauseMarker {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.error)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn the_reason_has_every_cause_once() {
        let error =
            HandlerError::from(anyhow!("refused").context("connecting").context("charging"));
        assert_eq!((&*error.reason, error.is_permanent), ("charging: connecting: refused", false));
    }

    #[test]
    fn a_named_pause_survives_anyhow() {
        let marked = retry_after(Duration::from_secs(7), anyhow!("429").context("calling"));
        let error = HandlerError::from(anyhow::Error::from(marked).context("notifying"));
        assert_eq!(error.reason, "notifying: calling: 429");
        assert!(matches!(error.pause, Some(Pause::RetryAfter(pause)) if pause.as_secs() == 7));
    }

    #[test]
    fn the_permanent_mark_survives_anyhow() {
        let marked = || permanent(anyhow!("expired").context("bad card"));
        for (error, reason) in [
            (HandlerError::from(marked()), "bad card: expired"),
            (anyhow::Error::from(marked()).into(), "bad card: expired"),
            (
                anyhow::Error::from(marked()).context("charging").into(),
                "charging: bad card: expired",
            ),
        ] {
            assert_eq!((&*error.reason, error.is_permanent), (reason, true));
        }
    }
}
