//! An AMQP exchange is the first word of a topic.

use amq_protocol::protocol::exchange::Declare;
use dotroute_core::Pattern;
use serde::{Deserialize, Serialize};

use crate::exception::{Code, Exception, Result};

/// Its routing keys are whole topics, so it is the way to and from native programs.
pub(crate) const NATIVE: &str = "amq.topic";
/// Its routing keys are the names of queues.
pub(crate) const DEFAULT: &str = "";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Direct,
    Fanout,
    Topic,
}

/// What a shared record says of an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exchange {
    #[serde(rename = "type")]
    pub(crate) kind: Kind,
    pub(crate) durable: bool,
    pub(crate) auto_delete: bool,
    pub(crate) internal: bool,
    /// How often an auto-delete exchange has been bound. It goes only after the first time.
    pub(crate) binds: u64,
}

/// Where a publish goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Destination {
    Topic(String),
    Queue(String),
}

impl Exchange {
    pub(crate) fn declared(declare: &Declare) -> Result<Self> {
        let kind = match declare.kind.as_str() {
            "direct" => Kind::Direct,
            "fanout" => Kind::Fanout,
            "topic" => Kind::Topic,
            "headers" => return Err(no_headers_exchanges()),
            other => {
                let cause = format!("unknown exchange type '{other}'; use direct, fanout or topic");
                return Err(Code::PreconditionFailed.because(cause));
            }
        };
        Code::NotImplemented.unless(!declare.arguments.contains_key("alternate-exchange"), || {
            "dotroute has no alternate exchanges; keep such messages with `dotroute declare QUEUE --unrouted`"
        })?;
        let &Declare { durable, auto_delete, internal, .. } = declare;
        Ok(Self { kind, durable, auto_delete, internal, binds: 0 })
    }

    pub(crate) fn built_in(name: &str) -> Result<Option<Self>> {
        let kind = match name {
            DEFAULT | "amq.direct" => Kind::Direct,
            "amq.fanout" => Kind::Fanout,
            NATIVE => Kind::Topic,
            "amq.headers" | "amq.match" => return Err(no_headers_exchanges()),
            _ => return Ok(None),
        };
        Ok(Some(Self { kind, durable: true, auto_delete: false, internal: false, binds: 0 }))
    }

    /// Fails unless `stated` declares this exchange.
    pub(crate) fn check_equivalent(&self, name: &str, stated: &Self) -> Result<()> {
        let options = |it: &Self| {
            [
                ("type", format!("{:?}", it.kind).to_lowercase()),
                ("durable", it.durable.to_string()),
                ("auto_delete", it.auto_delete.to_string()),
                ("internal", it.internal.to_string()),
            ]
        };
        let mut pairs = options(stated).into_iter().zip(options(self));
        pairs.try_for_each(|((option, received), (_, current))| {
            Code::PreconditionFailed.unless(received == current, || {
                format!(
                    "inequivalent arg '{option}' for exchange '{name}': received '{received}' but current is '{current}'"
                )
            })
        })
    }

    pub(crate) fn destination(&self, name: &str, key: &str) -> Destination {
        match name {
            DEFAULT => Destination::Queue(key.to_owned()),
            _ => Destination::Topic(self.join(name, key)),
        }
    }

    pub(crate) fn pattern(&self, name: &str, key: &str) -> String {
        self.join(name, if self.kind == Kind::Fanout { "#" } else { key })
    }

    fn join(&self, name: &str, key: &str) -> String {
        if name == NATIVE {
            return key.to_owned();
        }
        let mut joined = first_word(name);
        // The empty key has no words.
        joined.extend((!key.is_empty()).then_some('.'));
        match self.kind {
            Kind::Direct => escape(key, &['*', '#'], &mut joined),
            Kind::Fanout | Kind::Topic => joined.push_str(key),
        }
        joined
    }
}

/// Picks the bindings of the exchange with this name.
pub(crate) fn is_binding_of(name: &str) -> impl Fn(&Pattern) -> bool + use<> {
    let word = first_word(name);
    move |pattern| pattern.words().next() == Some(&word)
}

fn first_word(name: &str) -> String {
    let mut word = String::with_capacity(2 * name.len());
    escape(name, &['*', '#', '.'], &mut word);
    word
}

fn escape(text: &str, special: &[char], escaped: &mut String) {
    for character in text.chars() {
        if character == '%' || special.contains(&character) {
            escaped.push_str(&format!("%{:02X}", character as u8));
        } else {
            escaped.push(character);
        }
    }
}

fn no_headers_exchanges() -> Exception {
    Code::NotImplemented.because("dotroute has no headers exchanges; route by topic")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(kind: Kind) -> Exchange {
        Exchange { kind, durable: true, auto_delete: false, internal: false, binds: 0 }
    }

    #[test]
    fn a_name_is_one_word_and_only_a_topic_key_has_wildcards() {
        assert_eq!(of(Kind::Topic).pattern("logs", "kern.*"), "logs.kern.*");
        assert_eq!(of(Kind::Topic).pattern("a.#%é", ""), "a%2E%23%25é");
        assert_eq!(of(Kind::Topic).pattern(NATIVE, "order.#"), "order.#");
        assert_eq!(of(Kind::Direct).pattern("jobs", "*.#"), "jobs.%2A.%23");
        assert_eq!(of(Kind::Fanout).pattern("news", "ignored"), "news.#");
        let topic = Destination::Topic("jobs.%2A.%23".into());
        assert_eq!(of(Kind::Direct).destination("jobs", "*.#"), topic);
    }
}
