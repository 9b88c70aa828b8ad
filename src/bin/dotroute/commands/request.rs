//! `dotroute request`

use std::{ffi::OsString, time::Duration};

use anyhow::{Result, anyhow};
use dotroute::{Bus, Bytes, ContentType, ErrorKind, Message, Request, Topic};

use crate::{
    format::{message, text::route_command, timing::lifetime},
    output::Output,
    payload,
};

/// Publish a request, and print its reply
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  dotroute request price.quote '{"item": 7}'
  dotroute request report.build --timeout 5m < query.json"#)]
pub(crate) struct Ask {
    /// Words between dots
    topic: Topic,
    /// Sent as JSON if it parses, else as bytes [default: standard input]
    #[arg(allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// What the payload is. JSON that is given for application/msgpack is converted
    #[arg(long, value_name = "TYPE", value_parser = ContentType::new)]
    content_type: Option<ContentType>,
    /// Set a header. May be repeated
    #[arg(long = "header", short = 'H', value_name = "K=V", value_parser = payload::header)]
    headers: Vec<(String, String)>,
    /// Give up after so long [default: the URL's timeout, 30s]
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    timeout: Option<Duration>,
    /// Its key, for a queue with partitions
    #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
    key: Option<String>,
    /// Its priority, for a queue with priorities
    #[arg(long, value_name = "N", default_value_t = 0)]
    priority: u8,
}

impl Ask {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let (content_type, payload) =
            payload::read(self.payload.as_deref(), self.content_type).await?;
        let mut request =
            bus.request(&self.topic, (content_type, Bytes::from(payload))).priority(self.priority);
        request =
            self.headers.into_iter().fold(request, |it, (name, value)| it.header(name, value));
        request = self.timeout.into_iter().fold(request, Request::timeout);
        request = self.key.into_iter().fold(request, Request::key);
        let reply: Message = request.await.map_err(|error| match error.kind() {
            ErrorKind::Unrouted => anyhow!(
                "no queue is bound for {:?}, so nobody could reply; `{}` says why",
                self.topic,
                route_command(&self.topic)
            ),
            _ => error.into(),
        })?;
        if out.is_json() {
            return out.message(&reply);
        }
        out.line(message::payload(&reply));
        Ok(())
    }
}
