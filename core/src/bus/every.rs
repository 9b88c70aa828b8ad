//! Describing a recurring message by a cron expression.

use std::time::Duration;

use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;

use super::{Outgoing, Recurring};
use crate::{Bus, Error, IntoPayload, Result, recurrence::Ticks, transport::Timestamp};

/// A recurring message, from [`Bus::every`].
#[derive(Debug)]
#[must_use = "end it with `publish`"]
pub struct Every {
    bus: Bus,
    name: String,
    expression: String,
    zone: String,
    ttl: Option<Duration>,
}

impl Bus {
    /// Describes a message that is published at the times of a cron expression: minute, hour, day,
    /// month and weekday, with an optional second in front.
    ///
    /// Any number of replicas can run the same `name`, and each tick is stored once. A tick's id is the
    /// name, `@` and its time, which is also its [`time`](crate::Envelope::time). Ticks that pass while no
    /// replica runs are not made up, except the one that was scheduled already. Starting with another
    /// schedule cancels that one.
    pub fn every(&self, name: impl Into<String>, expression: impl Into<String>) -> Every {
        let (name, expression) = (name.into(), expression.into());
        Every { bus: self.clone(), name, expression, zone: "UTC".to_owned(), ttl: None }
    }
}

impl Every {
    /// The time zone of the expression, such as `Europe/Berlin`: UTC unless set.
    ///
    /// A fixed time that the clocks skip comes right after the change, and one that they repeat comes
    /// once. With `*` or a step in its time, an expression follows the clocks as they go.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Self { zone: zone.into(), ..self }
    }

    /// Has each tick expire so long after it is due: see [`Outgoing::ttl`].
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Starts this replica, and returns once the next tick is scheduled. Bind its queues first.
    pub fn publish<T: AsRef<str>, B: IntoPayload>(
        self,
        topic: T,
        body: B,
    ) -> impl Future<Output = Result<Recurring>> + Send + use<T, B> {
        let message = self.ttl.into_iter().fold(Outgoing::new(topic, body), Outgoing::ttl);
        async move { self.bus.recur(&self.name, ticks(&self.expression, &self.zone)?, message).await }
    }
}

fn ticks(expression: &str, zone: &str) -> Result<Ticks> {
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
    let cron = parser.parse(expression).map_err(|cause| {
        Error::invalid(format!(
            "{expression:?} is no cron expression ({cause}); write minute, hour, day, month and \
             weekday, as in \"0 3 * * *\""
        ))
    })?;
    let zone = TimeZone::get(zone).map_err(|_| {
        Error::invalid(format!("there is no time zone {zone:?}; write it like \"Europe/Berlin\""))
    })?;
    Ok(Box::new(move |after: Timestamp| {
        let second = jiff::Timestamp::from_second((u64::from(after) / 1_000_000) as i64).ok()?;
        // It fails only if there is none.
        let next =
            cron.find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false).ok()?;
        u64::try_from(next.timestamp().as_microsecond()).ok().map(Timestamp::from)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The day and time of the ticks after `start`, in UTC.
    fn in_berlin(expression: &str, start: &str, count: usize) -> Vec<String> {
        let next = ticks(expression, "Europe/Berlin").unwrap();
        let start = humantime::parse_rfc3339(start).unwrap().into();
        let all = std::iter::successors(next(start), |&tick| next(tick)).take(count);
        all.map(|tick| humantime::format_rfc3339(tick.into()).to_string()[8..16].to_owned())
            .collect()
    }

    #[test]
    fn a_time_that_the_clocks_skip_comes_right_after_the_change() {
        let start = "2027-03-27T00:00:00.5Z";
        assert_eq!(in_berlin("30 2 * * *", start, 3), ["27T01:30", "28T01:00", "29T00:30"]);
        assert_eq!(in_berlin("0 3 * * *", start, 3), ["27T02:00", "28T01:00", "29T01:00"]);
        let start = "2027-03-28T00:00:00Z";
        assert_eq!(in_berlin("*/30 * * * *", start, 3), ["28T00:30", "28T01:00", "28T01:30"]);
    }

    #[test]
    fn a_time_that_the_clocks_repeat_comes_once() {
        let start = "2027-10-30T00:00:00Z";
        assert_eq!(in_berlin("30 2 * * *", start, 3), ["30T00:30", "31T00:30", "01T01:30"]);
        // A replica that starts within the repeated hour must agree with the others.
        assert_eq!(in_berlin("30 2 * * *", "2027-10-31T01:10:00Z", 1), ["01T01:30"]);
        assert_eq!(in_berlin("30 2,14 * * *", "2027-10-31T00:00:00Z", 2), ["31T00:30", "31T13:30"]);
        let start = "2027-10-30T23:30:00Z";
        assert_eq!(in_berlin("0 * * * *", start, 3), ["31T00:00", "31T01:00", "31T02:00"]);
    }

    #[test]
    fn mistakes_are_named() {
        let refusal = |expression, zone| ticks(expression, zone).err().unwrap().to_string();
        for expression in ["", "nightly", "61 * * * *", "* * * *", "*/0 * * * *", "é * * * *"] {
            assert!(refusal(expression, "UTC").contains("no cron expression"), "{expression}");
        }
        assert!(refusal("@daily", "Europe/Berlim").contains("no time zone \"Europe/Berlim\""));
        assert_eq!(ticks("0 0 30 2 *", "UTC").unwrap()(Timestamp::now()), None);
    }
}
