//! Queue specs as they are stored, and changed by compare-and-set so that core alone merges them.

use dotroute_core::{
    Overflow, Pattern, QueueName, QueueSpec, Result,
    transport::{Declaration, queue_not_found},
};
use redis::Cmd;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{link::Link, refusal::unreadable, script};

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    spec: QueueSpec,
    /// The options of later versions, which this one must not wipe. They are written last, and so win.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl Stored {
    /// A later version's overflow policy counts as not stated, and so as [`Overflow::Reject`].
    fn parse(text: &str) -> serde_json::Result<Self> {
        let mut fields: Map<String, Value> = serde_json::from_str(text)?;
        let is_known = |policy| Option::<Overflow>::deserialize(policy).is_ok();
        let is_later = !fields.get("overflow").is_none_or(is_known);
        let later = is_later.then(|| fields.remove_entry("overflow")).flatten();
        let mut stored = Self::deserialize(Value::Object(fields))?;
        stored.unknown.extend(later);
        Ok(stored)
    }

    fn new(spec: &QueueSpec, mut unknown: Map<String, Value>) -> Self {
        if spec.overflow.is_some() {
            unknown.remove("overflow");
        }
        Self { spec: spec.clone(), unknown }
    }

    /// The policy in force, as the version that set it names it.
    fn overflow(&self) -> String {
        let later = self.unknown.get("overflow").filter(|_| !self.spec.observer());
        match later.cloned().unwrap_or_else(|| json!(self.spec.overflow())) {
            Value::String(name) => name,
            policy => policy.to_string(),
        }
    }
}

fn parse(queue: &QueueName, text: &str) -> Result<Option<Stored>> {
    let stored = (!text.is_empty()).then(|| Stored::parse(text)).transpose();
    stored.map_err(|error| unreadable(format_args!("the spec of the queue {queue:?} ({error})")))
}

/// The empty text stands for a queue that does not exist.
pub(crate) fn read(queue: &QueueName, text: &str) -> Result<Option<QueueSpec>> {
    Ok(parse(queue, text)?.map(|stored| stored.spec))
}

pub(crate) async fn declare(link: &Link, declaration: &Declaration) -> Result<QueueSpec> {
    change(link, &declaration.queue, true, |current| declaration.apply(current)).await
}

/// Returns whether the queue had the binding.
pub(crate) async fn unbind(link: &Link, queue: &QueueName, pattern: &Pattern) -> Result<bool> {
    let mut was_bound = false;
    let remove = |current: Option<&QueueSpec>| {
        let mut spec = current.ok_or_else(|| queue_not_found(queue))?.clone();
        was_bound = spec.bindings.remove(pattern);
        Ok(spec)
    };
    change(link, queue, false, remove).await.map(|_| was_bound)
}

/// The first guess is that the queue is new, which makes a subscription one round trip.
async fn change(
    link: &Link,
    queue: &QueueName,
    owner_only: bool,
    mut apply: impl FnMut(Option<&QueueSpec>) -> Result<QueueSpec>,
) -> Result<QueueSpec> {
    let mut expected = String::new();
    loop {
        let (current, unknown) = parse(queue, &expected)?.map(|it| (it.spec, it.unknown)).unzip();
        let result = apply(current.as_ref());
        let mut call = link.call(&script::SET_SPEC).queue(queue).arg(owner_only).arg(&expected);
        // Even one that changes nothing, since it mends a queue that has lost its hash.
        if let Ok(spec) = &result {
            let stored = Stored::new(spec, unknown.unwrap_or_default());
            let is_same = current.as_ref() == Some(spec);
            call = if is_same { call.arg(&expected) } else { call.arg(json!(stored).to_string()) };
            call = call.args(|command| write(command, queue, &stored, current.as_ref()));
        }
        let found: String = call.run().await?;
        if found == expected {
            return result;
        }
        expected = found;
    }
}

fn write(command: &mut Cmd, queue: &QueueName, stored: &Stored, before: Option<&QueueSpec>) {
    let (spec, unbound) = (&stored.spec, QueueSpec::default());
    let before = before.unwrap_or(&unbound);
    let gains_routes = !spec.bindings.is_subset(&before.bindings)
        || (spec.catch_unrouted() && !before.catch_unrouted());
    command
        .arg(queue.is_private())
        .arg(spec.bindings.is_empty() && !spec.catch_unrouted())
        .arg(gains_routes)
        .arg(("capacity", spec.capacity()))
        .arg(("max_bytes", spec.max_bytes()))
        .arg(("dead_capacity", spec.dead_capacity(queue)))
        .arg(("overflow", stored.overflow()))
        .arg(("single_active", spec.single_active()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_of_a_later_version_survives_a_change() {
        let text = r#"{"bindings":["a"],"expiry":5}"#;
        let mut stored = parse(&"q".parse().unwrap(), text).unwrap().unwrap();
        stored.spec.bindings.clear();
        let stored = json!(stored);
        assert_eq!((&stored["bindings"], &stored["expiry"]), (&json!([]), &json!(5)));
    }
}
