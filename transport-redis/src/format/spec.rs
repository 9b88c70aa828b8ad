//! Queue specs as they are stored.

use dotroute_core::{Overflow, QueueName, QueueSpec, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::unreadable;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Stored {
    #[serde(flatten)]
    pub(crate) spec: QueueSpec,
    /// The options of later versions, which this one must not wipe. They are written last, and so win.
    #[serde(flatten)]
    pub(crate) unknown: Map<String, Value>,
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

    pub(crate) fn new(spec: &QueueSpec, mut unknown: Map<String, Value>) -> Self {
        if spec.overflow.is_some() {
            unknown.remove("overflow");
        }
        Self { spec: spec.clone(), unknown }
    }

    /// The policy in force, as the version that set it names it.
    pub(crate) fn overflow(&self) -> String {
        let later = self.unknown.get("overflow").filter(|_| !self.spec.observer());
        match later.cloned().unwrap_or_else(|| json!(self.spec.overflow())) {
            Value::String(name) => name,
            policy => policy.to_string(),
        }
    }
}

pub(crate) fn parse(queue: &QueueName, text: &str) -> Result<Option<Stored>> {
    let stored = (!text.is_empty()).then(|| Stored::parse(text)).transpose();
    stored.map_err(|error| unreadable(format_args!("the spec of the queue {queue:?} ({error})")))
}

/// The empty text stands for a queue that does not exist.
pub(crate) fn read(queue: &QueueName, text: &str) -> Result<Option<QueueSpec>> {
    Ok(parse(queue, text)?.map(|stored| stored.spec))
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
