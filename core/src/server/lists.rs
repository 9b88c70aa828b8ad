//! The long lists in frames: publications, outcomes and deliveries.
//!
//! Their items go without field names, though a decoder reads them either way. To a peer that
//! [takes runs](super::protocol::Hello::runs), neighbours go as one item.

use std::{borrow::Cow, fmt, ops::Deref};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor, value::SeqAccessDeserializer},
    ser::SerializeMap,
};

use crate::{
    message::{Pack, Unpack},
    transport::{
        History, Outcome, Outcomes, Publication, RawDelivery, Run, Tag, TagRange, Verdict,
        run::Runs,
    },
};

const PACK: &str = "pack";

/// An array whose last item, which the first release cannot read, is there only when it is used.
#[derive(Serialize)]
#[serde(untagged)]
enum Items<Short, Long> {
    Short(Short),
    Long(Long),
}

/// The messages of a batch.
#[derive(Debug)]
pub struct Publications<'a> {
    all: Cow<'a, [Publication]>,
    is_packed: bool,
}

impl<'a> Publications<'a> {
    /// They go as a pack if the peer `takes_runs`, and they are nothing but messages.
    pub fn new(all: impl Into<Cow<'a, [Publication]>>, takes_runs: bool) -> Self {
        let all = all.into();
        let is_packed =
            takes_runs && all.iter().all(|it| it.queue.is_none() && it.timing.is_none());
        Self { all, is_packed }
    }
}

impl Deref for Publications<'_> {
    type Target = [Publication];

    fn deref(&self) -> &[Publication] {
        &self.all
    }
}

impl Serialize for Publications<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if self.is_packed {
            let mut map = to.serialize_map(Some(1))?;
            map.serialize_entry(PACK, &Pack(|| self.iter().map(|it| &it.message)))?;
            return map.end();
        }
        to.collect_seq(self.iter().map(|Publication { message, queue, timing }| match timing {
            None => Items::Short((message, queue)),
            Some(timing) => Items::Long((message, queue, timing)),
        }))
    }
}

impl<'de> Deserialize<'de> for Publications<'_> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(PublicationsVisitor)
    }
}

struct PublicationsVisitor;

impl<'de> Visitor<'de> for PublicationsVisitor {
    type Value = Publications<'static>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of messages, or a map with their pack")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Ok(Publications::new(Vec::deserialize(SeqAccessDeserializer::new(items))?, false))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut all = None;
        while let Some(key) = map.next_key::<&str>()? {
            if key == PACK {
                let all = all.insert(Vec::new());
                map.next_value_seed(Unpack(|message| all.push(Publication::new(message, None))))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        let all = all.ok_or_else(|| A::Error::missing_field(PACK))?;
        Ok(Publications { all: all.into(), is_packed: true })
    }
}

/// The same verdict on `count` messages, whose tags follow each other.
#[derive(Clone, Debug, Deserialize)]
pub struct OutcomeRun {
    tag: Tag,
    pub(super) verdict: Verdict,
    #[serde(default = "one")]
    pub(super) count: u16,
}

fn one() -> u16 {
    1
}

impl From<Outcome> for OutcomeRun {
    fn from(Outcome { tag, verdict }: Outcome) -> Self {
        Self { tag, verdict, count: 1 }
    }
}

impl Serialize for OutcomeRun {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.count {
            1 => (self.tag, &self.verdict).serialize(to),
            count => (self.tag, &self.verdict, count).serialize(to),
        }
    }
}

/// Splits outcomes into what each of one or more trades may have. A verdict that states a failure goes by
/// itself, so that a short frame cannot ask for many copies of a long reason.
pub fn split_outcomes(outcomes: &Outcomes, takes_runs: bool) -> Vec<Vec<OutcomeRun>> {
    const MOST: u64 = crate::limits::BATCH_MESSAGES as u64;
    let (mut trades, mut last, mut room) = (Vec::new(), Vec::new(), MOST);
    for (tags, verdict) in outcomes.ranges() {
        let longest = if takes_runs && verdict.failure().is_none() { MOST } else { 1 };
        let mut done = 0;
        while done < tags.len {
            if room == 0 {
                trades.push(std::mem::take(&mut last));
                room = MOST;
            }
            let (tag, count) = (tags.first.plus(done), (tags.len - done).min(longest).min(room));
            last.push(OutcomeRun { tag, verdict: verdict.clone(), count: count as u16 });
            (done, room) = (done + count, room - count);
        }
    }
    trades.push(last);
    trades
}

pub(super) fn join_outcomes(runs: Vec<OutcomeRun>) -> Outcomes {
    let mut outcomes = Outcomes::default();
    for OutcomeRun { tag, verdict, count } in runs.into_iter().filter(|run| run.count > 0) {
        outcomes.push(TagRange { first: tag, len: count.into() }, verdict);
    }
    outcomes
}

pub(super) fn write_deliveries<S: Serializer>(
    all: &[RawDelivery],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_seq(all.iter().map(
        |RawDelivery { tag, message, deliveries, history }| match history {
            None => Items::Short((tag, message, deliveries)),
            Some(history) => Items::Long((tag, message, deliveries, history)),
        },
    ))
}

pub(super) fn write_runs<S: Serializer>(all: &[Run], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(all.iter().map(|run| {
        let pack = Pack(|| run.messages().map(|(message, _)| message));
        (run.tags().first, run.deliveries, &run.history, pack)
    }))
}

pub(super) fn read_runs<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Run>, D::Error> {
    #[derive(Deserialize)]
    struct Packed(Tag, u32, Option<Box<History>>, #[serde(deserialize_with = "unpack")] Runs);

    fn unpack<'de, D: Deserializer<'de>>(from: D) -> Result<Runs, D::Error> {
        let mut runs = Runs::default();
        from.deserialize_seq(Unpack(|message| runs.push(message)))?;
        Ok(runs)
    }

    let leased = |Packed(first, deliveries, history, runs)| runs.leased(first, deliveries, history);
    Ok(Vec::deserialize(from)?.into_iter().flat_map(leased).collect())
}
