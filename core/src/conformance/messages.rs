//! What a message carries, and its limits.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::world::*;
use crate::{Bytes, ContentType, ErrorKind, Json, Message, Outgoing, Raw, Result, limits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: Uuid,
    cents: u64,
    note: Option<String>,
}

pub(super) async fn every_field_arrives_unchanged(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let mut stream = world.bus().await?.subscribe("#").stream::<Raw>().await?;
    let (content_type, payload) = (ContentType::new("image/x-tëst")?, Bytes::from_iter(0..=255));
    let before = std::time::SystemTime::now() - millis(1);
    let publish = bus.publish("a.\0.*.ü", (content_type.clone(), payload.clone())).id("id \n ü");
    publish.header("topic", "not the topic").header("empty", "").header("名", "a\0b").await?;
    let generated = bus.publish("", Bytes::new()).await?;

    let first = next(&mut stream).await?;
    assert_eq!(
        (first.topic().as_str(), first.id().to_string()),
        ("a.\0.*.ü", "id \n ü".to_owned())
    );
    assert_eq!((first.content_type(), first.payload()), (&content_type, &payload));
    let headers: Vec<_> =
        first.headers().iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(headers, ["empty=", "topic=not the topic", "名=a\0b"]);
    assert!((before..=std::time::SystemTime::now()).contains(&first.time()));
    let second = next(&mut stream).await?;
    assert_eq!((second.id(), second.content_type()), (generated.id(), &ContentType::BYTES));
    assert!(second.headers().is_empty() && second.payload().is_empty() && second.topic() == "");
    Ok(())
}

pub(super) async fn a_subscriber_decodes_by_content_type(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let order = Order { id: Uuid::new_v4(), cents: u64::MAX, note: None };
    let mut typed = bus.subscribe("order").stream::<Order>().await?;
    let mut raw = bus.subscribe("#").stream::<Raw>().await?;
    bus.publish("order", &order).await?;
    bus.publish("order", Json(&order)).await?;
    for content_type in [ContentType::MESSAGE_PACK, ContentType::JSON] {
        let (typed, raw) = (next(&mut typed).await?, next(&mut raw).await?);
        assert_eq!((typed.body(), &raw.decode::<Order>()?), (&order, &order));
        assert_eq!(raw.content_type(), &content_type);
        // A program with no Rust types finds field names, and the UUID as text.
        assert_eq!(raw.decode::<serde_json::Value>()?["id"], order.id.to_string());
        typed.ack();
        raw.ack();
    }
    Ok(())
}

pub(super) async fn payloads_up_to_the_limit_survive_a_prompt_shutdown(
    world: &World,
) -> Result<()> {
    let (publisher, consumer, seen) = (world.bus().await?, world.bus().await?, Seen::new());
    let note = async |seen: Seen<Bytes>, message: Message| -> Result<()> {
        seen.push(message.payload().clone());
        Ok(())
    };
    consumer.subscribe("a").handle_with(seen.clone(), note).await?;
    let pattern: Vec<u8> = (0..251).collect();
    let bytes = Bytes::from(pattern.repeat(limits::PAYLOAD_BYTES / 250));
    let payloads = [0, 300 << 10, limits::PAYLOAD_BYTES].map(|size| bytes.slice(..size));
    for payload in &payloads {
        publisher.publish("a", payload.clone()).await?;
    }
    let too_large = publisher.publish("a", bytes.slice(..=limits::PAYLOAD_BYTES)).await;
    refusal(too_large, ErrorKind::TooLarge, "16777216");
    assert!(publisher.shutdown(millis(60_000)).await?.is_clean());
    assert!(consumer.shutdown(millis(60_000)).await?.is_clean());
    assert!(seen.all() == payloads, "the payloads differ");
    Ok(())
}

pub(super) async fn bad_input_is_refused_and_disturbs_nothing(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let seen = record(bus.subscribe("#")).await?;
    let (longest, too_long) = ("x".repeat(255), "é".repeat(128));
    let message = |topic: &str, number: u32| Outgoing::new(topic, &number);
    let mut answers = bus
        .publish_all([
            message(&too_long, 9),
            message(&longest, 0)
                .id(&longest)
                .header(&longest, "v".repeat(limits::HEADER_BYTES - 255)),
            message("a", 9).id(&too_long),
            message("a", 9).header("h", "v".repeat(limits::HEADER_BYTES)),
            Outgoing::new("a", Json(std::collections::BTreeMap::from([((1, 2), 3)]))),
            message("a", 1),
        ])
        .await
        .into_iter();
    let mut answer = || answers.next().expect("an answer is missing");
    refusal(answer(), ErrorKind::TooLarge, "topic");
    answer()?;
    refusal(answer(), ErrorKind::TooLarge, "message id");
    refusal(answer(), ErrorKind::TooLarge, "headers");
    refusal(answer(), ErrorKind::Codec, "JSON");
    answer()?;
    refusal(record(bus.subscribe(&too_long)).await, ErrorKind::TooLarge, "pattern");
    refusal(record(bus.queue(&too_long).bind("a")).await, ErrorKind::TooLarge, "queue name");
    refusal(record(bus.queue("").bind("a")).await, ErrorKind::InvalidInput, "empty");
    refusal(record(bus.queue("~q").bind("a")).await, ErrorKind::InvalidInput, "private");
    refusal(record(bus.queue("q").capacity(0)).await, ErrorKind::InvalidInput, "capacity");
    refusal(
        record(bus.subscribe("a").concurrency(0)).await,
        ErrorKind::InvalidInput,
        "concurrency",
    );
    refusal(
        bus.subscribe("a").retry(quickly(2)).stream::<Raw>().await,
        ErrorKind::InvalidInput,
        "retry",
    );
    bus.idle().await?;
    assert_eq!(seen.all(), [0, 1]);
    let stats = bus.stats().await?;
    assert_eq!((stats.published(), stats.queues.len()), (2, 1));
    Ok(())
}

pub(super) async fn concurrent_publishers_lose_and_repeat_nothing(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let seen = record(bus.subscribe("a")).await?;
    let mut publishers = tokio::task::JoinSet::new();
    for first in (0..5_000).step_by(100) {
        let bus = bus.clone();
        publishers.spawn(async move {
            for number in first..first + 100_u32 {
                bus.publish("a", &number).await?;
            }
            Ok(())
        });
    }
    publishers.join_all().await.into_iter().collect::<Result<()>>()?;
    bus.idle().await?;
    let mut seen = seen.all();
    seen.sort_by_key(|number| number / 100);
    assert_eq!(seen, numbers(0..5_000));
    Ok(())
}
