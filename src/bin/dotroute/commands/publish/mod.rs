//! `dotroute publish`

mod bulk;
mod lines;

use std::ffi::OsString;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dotroute::{Bus, ContentType, Envelope, Error, MessageId, Outgoing, QueueName, Topic};
use serde_json::json;

use crate::{
    exit::Exit,
    format::{
        options::MessageOptions,
        text::{counted, listed, route_command},
    },
    output::Output,
    payload,
    signals::Signals,
    terminal,
};

/// Publish one message, or a file of them
#[derive(clap::Args)]
#[command(override_usage = "\
dotroute publish [OPTIONS] <TOPIC> [PAYLOAD]
       dotroute publish [OPTIONS] --jsonl [FILE]")]
#[command(after_help = r#"Examples:
  dotroute publish order.created.eu.de '{"id": 7}' --header source=shop
  dotroute publish image.uploaded --content-type image/png < logo.png
  dotroute publish cart.abandoned 7 --id cart-7 --delay 1h --once 1d
  dotroute publish account.debited 1999 --key account-7
  dotroute publish --jsonl orders.jsonl

With --jsonl each line is like {"topic": "order.created", "payload": {"id": 7}}, and may have
`headers`, `id`, `content_type`, and `options` such as {"delay": "1h"}. It reads what
`tail --json` prints."#)]
pub(crate) struct Publish {
    /// Words between dots. With --jsonl, the file [default: standard input]
    #[arg(value_name = "TOPIC", required_unless_present = "jsonl")]
    topic_or_file: Option<OsString>,
    /// Sent as JSON if it parses, else as bytes [default: standard input]
    #[arg(conflicts_with = "jsonl", allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// What the payload is. JSON that is given for application/msgpack is converted
    #[arg(long, value_name = "TYPE", value_parser = ContentType::new)]
    content_type: Option<ContentType>,
    /// Set a header. May be repeated
    #[arg(long = "header", short = 'H', value_name = "K=V", value_parser = payload::header)]
    headers: Vec<(String, String)>,
    /// The message's id [default: a random UUID]
    #[arg(long, conflicts_with = "jsonl", value_parser = MessageId::new)]
    id: Option<MessageId>,
    #[command(flatten)]
    message: MessageOptions,
    /// Fail if no queue is bound for the topic, and none catches it
    #[arg(long)]
    mandatory: bool,
    /// Give it to this queue alone, whatever the bindings say
    #[arg(long, value_name = "NAME")]
    queue: Option<QueueName>,
    /// Read one message from each line of JSON
    #[arg(long)]
    jsonl: bool,
    /// With --jsonl, report a bad line and go on, instead of stopping
    #[arg(long)]
    skip_bad: bool,
}

impl Publish {
    /// Finds the mistakes that the parser cannot, before there is a connection to fail.
    pub(super) fn check_usage(&self) -> Result<()> {
        ensure!(self.jsonl || !self.skip_bad, Exit::Usage("--skip-bad needs --jsonl".to_owned()));
        let has_ids = self.jsonl || self.id.is_some();
        ensure!(
            has_ids || self.message.once.is_none(),
            Exit::Usage("--once needs --id".to_owned())
        );
        if self.jsonl { Ok(()) } else { self.topic().map(drop) }
    }

    pub(super) async fn run(self, bus: &Bus, out: &mut Output, signals: &Signals) -> Result<()> {
        if self.jsonl {
            bulk::publish(&self, bus, out, signals).await
        } else {
            signals.interrupt(self.publish_one(bus, out)).await
        }
    }

    fn topic(&self) -> Result<Topic> {
        let Some(topic) = self.topic_or_file.as_deref().and_then(|topic| topic.to_str()) else {
            bail!(Exit::Usage("the topic is not UTF-8".to_owned()));
        };
        Topic::new(topic).map_err(|error| Exit::Usage(error.to_string()).into())
    }

    async fn publish_one(&self, bus: &Bus, out: &mut Output) -> Result<()> {
        let topic = self.topic()?;
        let (content_type, payload) =
            payload::read(self.payload.as_deref(), self.content_type.clone()).await?;
        let message = Envelope::new(
            self.id.clone().unwrap_or_else(MessageId::generate),
            topic.clone(),
            dotroute::transport::Timestamp::now(),
            content_type,
            self.headers.iter().cloned().collect(),
            payload.into(),
        )?;
        let message = self.message.label(message)?;
        let answer = bus.publish_all([self.outgoing(&message, &self.message)]).await.pop();
        let receipt = answer.context("the publish got no answer")?.map_err(|e| explain(&e))?;

        let (queues, caught) = (receipt.queues(), receipt.caught());
        if queues == 0 {
            let fate = if caught { "a queue for unrouted messages kept it" } else { "it is gone" };
            terminal::warn(format_args!(
                "no queue is bound for {topic:?}, and {fate}; `{}` says why",
                route_command(&topic)
            ));
        }
        let remark = match receipt.duplicates() {
            0 if queues == 0 => String::new(),
            0 => self.message.describe(),
            duplicates => format!(", of which {duplicates} had it already"),
        };
        out.answer(
            format_args!("published to {}{remark}", counted(queues as u64, "queue")),
            &json!({ "id": receipt.id(), "topic": topic, "queues": queues, "caught": caught, "duplicates": receipt.duplicates() }),
        )
    }

    fn outgoing(&self, message: &Envelope, options: &MessageOptions) -> Outgoing {
        let outgoing = options.apply(copy(message, message.topic(), self.queue.as_ref()));
        if self.mandatory { outgoing.mandatory() } else { outgoing }
    }
}

/// `message` with its id, headers, key, priority and bytes, to be published to `topic` or offered to one queue.
pub(super) fn copy(message: &Envelope, topic: &Topic, queue: Option<&QueueName>) -> Outgoing {
    let mut copy =
        Outgoing::new(topic, (message.content_type().clone(), message.payload().clone()));
    copy = message.id().with_str(|id| copy.id(id));
    copy = message.headers().iter().fold(copy, |copy, (name, value)| copy.header(name, value));
    copy = message.key().into_iter().fold(copy, Outgoing::key).priority(message.priority());
    queue.into_iter().fold(copy, Outgoing::to_queue)
}

/// Gives the way out of a full queue in the command line's terms rather than the library's.
pub(super) fn explain(error: &Error) -> anyhow::Error {
    match error.receipt().filter(|_| error.kind() == dotroute::ErrorKind::QueueFull) {
        Some(receipt) => anyhow!(
            "the queue {} is full ({} took the message); consume it or raise its --capacity \
             or --max-bytes, then offer it the message alone with --queue",
            listed(receipt.refused()),
            counted(receipt.queues() as u64, "other queue"),
        ),
        None => error.clone().into(),
    }
}
