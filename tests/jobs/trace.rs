//! One OpenTelemetry trace through two processes, a retry and a reply.

use std::{future::pending, sync::LazyLock, time::Duration};

use anyhow::{Context as _, Result};
use dotroute::{Bus, HandlerError, Message, Retry};
use dotroute_testkit::eventually;
use opentelemetry::{
    Context, global,
    trace::{FutureExt, SpanKind, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::trace::{InMemorySpanExporter, Sampler, SdkTracerProvider};
use serde::{Deserialize, Serialize};

use crate::child::{Family, say};

/// Other jobs in this process publish too, so only traces that one of these tests began are kept.
static EXPORTER: LazyLock<InMemorySpanExporter> = LazyLock::new(|| {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone());
    let sampler = Sampler::ParentBased(Box::new(Sampler::AlwaysOff));
    global::set_tracer_provider(provider.with_sampler(sampler).build());
    exporter
});

#[derive(Debug, Serialize, Deserialize)]
struct Span {
    id: String,
    parent: String,
    summary: String,
}

fn spans_of(trace: &str) -> Result<Vec<Span>> {
    let spans = EXPORTER.get_finished_spans()?.into_iter();
    let spans = spans.filter(|it| it.span_context.trace_id().to_string() == trace).map(|span| {
        let attribute = |key| {
            span.attributes.iter().find(|it| it.key.as_str() == key).map(|it| it.value.to_string())
        };
        assert_eq!(attribute("messaging.system").as_deref(), Some("dotroute"));
        assert_eq!(span.span_kind == SpanKind::Producer, span.name == "send");
        let failed = if span.status == Status::Unset { "" } else { ", failed" };
        let topic = attribute("messaging.destination.name").unwrap_or_default();
        let summary = format!("{} {topic}{failed}", span.name);
        Span {
            id: span.span_context.span_id().to_string(),
            parent: span.parent_span_id.to_string(),
            summary,
        }
    });
    Ok(spans.collect())
}

/// Each span below its parent, in the order in which they ended.
fn outline(spans: &[Span], parent: &str, depth: usize) -> String {
    let below = spans.iter().filter(|it| it.parent == parent);
    below
        .map(|it| {
            format!("{}{}\n{}", "  ".repeat(depth), it.summary, outline(spans, &it.id, depth + 1))
        })
        .collect()
}

pub(crate) async fn play(bus: &Bus, _: &str) -> Result<()> {
    async fn quote(bus: Bus, item: Message<u32>) -> Result<u32, HandlerError> {
        tokio::task::yield_now().await;
        if item.attempt() == 1 {
            return Err("not yet".into());
        }
        bus.publish("price.quoted", item.body()).await?;
        Ok(1999)
    }
    LazyLock::force(&EXPORTER);
    let retry = Retry::ladder([Duration::from_millis(10)]);
    bus.queue("prices").bind("price.quote").retry(retry).reply_with(bus.clone(), quote).await?;
    bus.subscribe("spans")
        .reply_with((), async |(), trace: Message<String>| spans_of(trace.body()))
        .await?;
    say("ready", 0);
    pending().await
}

pub(crate) async fn run(family: Family) -> Result<()> {
    LazyLock::force(&EXPORTER);
    let (bus, child) = (dotroute::connect(&family.url).await?, family.spawn("replier")?);
    bus.queue("audit").bind("price.quoted").handle(|_: Message| async { Ok(()) }).await?;
    eventually("the replier", async || Ok(!family.heard("ready").is_empty())).await?;

    let tracer =
        opentelemetry::trace::TracerProvider::tracer(&SdkTracerProvider::default(), "shop");
    let checkout = Context::current_with_span(tracer.start("checkout"));
    let root = checkout.span().span_context().clone();
    let reply = bus.request::<u32>("price.quote", &7).into_future().with_context(checkout).await?;
    assert_eq!(reply.trace_context().span().span_context().trace_id(), root.trace_id());

    let trace = root.trace_id().to_string();
    let spans = async || {
        let theirs = bus.request::<Vec<Span>>("spans", &trace).await.context("no spans")?;
        anyhow::Ok(Vec::from_iter(spans_of(&trace)?.into_iter().chain(theirs.into_body())))
    };
    eventually("all spans to end", async || Ok(spans().await?.len() >= 6)).await?;
    let expected = "\
send price.quote
  process prices price.quote, failed
  process prices price.quote
    send price.quoted
      process audit price.quoted
    send price.quote
";
    assert_eq!(outline(&spans().await?, &root.span_id().to_string(), 0), expected);
    child.kill()
}
