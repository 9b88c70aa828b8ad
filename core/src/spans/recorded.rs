//! OpenTelemetry's spans, by its conventions for messaging, and W3C trace context in headers.

use std::{fmt::Display, panic::AssertUnwindSafe};

use opentelemetry::{
    Context, KeyValue, global,
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::{Link, SpanBuilder, SpanKind, Status, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use crate::{Envelope, HandlerResult, Headers, Message, QueueName, Receipt, Result, Topic};

const SYSTEM: &str = "dotroute";

struct Writing<'a>(&'a mut Headers);

impl Injector for Writing<'_> {
    fn set(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            self.0.insert(name.to_owned(), value);
        }
    }
}

struct Reading<'a>(&'a Headers);

impl Extractor for Reading<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }
}

fn context_in(headers: &Headers) -> Context {
    TraceContextPropagator::new().extract_with_context(&Context::new(), &Reading(headers))
}

impl<T> Message<T> {
    /// The trace context of its publish. A handler already runs in it, and a stream's reader can
    /// attach it.
    pub fn trace_context(&self) -> Context {
        context_in(self.headers())
    }
}

/// A span's name has the queue or nothing, since topics can be without number.
fn describe(
    kind: SpanKind,
    name: String,
    operation: &'static str,
    more: Vec<KeyValue>,
) -> SpanBuilder {
    let always = [
        KeyValue::new("messaging.system", SYSTEM),
        KeyValue::new("messaging.operation.name", operation),
        KeyValue::new("messaging.operation.type", operation),
    ];
    SpanBuilder::from_name(name).with_kind(kind).with_attributes(always.into_iter().chain(more))
}

fn begin(span: SpanBuilder, parent: &Context) -> Context {
    parent.with_span(span.start_with_context(&global::tracer(SYSTEM), parent))
}

fn end(context: &Context, failure: Option<(String, &dyn Display)>) {
    if let Some((kind, error)) = failure {
        context.span().set_attribute(KeyValue::new("error.type", kind));
        context.span().set_status(Status::error(error.to_string()));
    }
    context.span().end();
}

/// A context holds no state that a panic could leave broken.
#[derive(Default)]
pub(crate) struct SendSpan(Option<AssertUnwindSafe<Context>>);

impl SendSpan {
    pub(crate) const IS_RECORDED: bool = true;

    /// A message that has a context already, as one from an outbox may, stays in that trace.
    pub(crate) fn begin(topic: &Topic, headers: &mut Headers) -> Self {
        let parent = Some(context_in(headers)).filter(|it| it.span().span_context().is_valid());
        let topic = vec![KeyValue::new("messaging.destination.name", topic.to_string())];
        let span = describe(SpanKind::Producer, "send".to_owned(), "send", topic);
        let context = begin(span, &parent.unwrap_or_else(Context::current));
        TraceContextPropagator::new().inject_context(&context, &mut Writing(headers));
        Self(Some(AssertUnwindSafe(context)))
    }

    pub(crate) fn end(&self, result: Result<Receipt>) -> Result<Receipt> {
        if let Some(context) = self.0.as_deref().filter(|it| it.span().is_recording()) {
            if let Ok(receipt) = &result {
                context
                    .span()
                    .set_attribute(KeyValue::new("messaging.message.id", receipt.id().to_string()));
            }
            end(context, result.as_ref().err().map(|it| (format!("{:?}", it.kind()), it as _)));
        }
        result
    }
}

pub(crate) struct ProcessSpan(Context);

impl ProcessSpan {
    pub(crate) fn begin(queue: &QueueName, message: &Envelope, attempt: u32) -> Self {
        let more = vec![
            KeyValue::new("messaging.destination.name", message.topic().to_string()),
            KeyValue::new("messaging.message.id", message.id().to_string()),
            KeyValue::new("messaging.dotroute.attempt", i64::from(attempt)),
        ];
        Self(begin(Self::describe(queue, more), &context_in(message.headers())))
    }

    /// It begins a trace, with a link to that of each message.
    pub(crate) fn begin_batch<'a>(
        queue: &QueueName,
        messages: impl ExactSizeIterator<Item = &'a Envelope>,
    ) -> Self {
        let count = vec![KeyValue::new("messaging.batch.message_count", messages.len() as i64)];
        let publishes = messages.map(|it| context_in(it.headers()).span().span_context().clone());
        let links = publishes.filter(|it| it.is_valid()).map(Link::with_context).collect();
        Self(begin(Self::describe(queue, count).with_links(links), &Context::new()))
    }

    fn describe(queue: &QueueName, mut more: Vec<KeyValue>) -> SpanBuilder {
        more.push(KeyValue::new("messaging.destination.subscription.name", queue.to_string()));
        let name =
            if queue.is_private() { "process".to_owned() } else { format!("process {queue}") };
        describe(SpanKind::Consumer, name, "process", more)
    }

    pub(crate) fn within<R>(&self, work: impl FnOnce() -> R) -> R {
        let _current = self.0.clone().attach();
        work()
    }

    pub(crate) fn end(&self, result: &HandlerResult) {
        end(&self.0, result.as_ref().err().map(|it| ("_OTHER".to_owned(), it as _)));
    }
}
