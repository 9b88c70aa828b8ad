//! Ordinary jobs through lapin.

use anyhow::{Context, Result};
use dotroute_testkit::{Proxy, in_time};
use futures::StreamExt;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, Consumer, ExchangeKind,
    message::Delivery,
    options::*,
    types::{AMQPValue, FieldTable},
};

use crate::{
    client::{table, text},
    site::Site,
};

on_every_backend!(
    a_lost_worker_leaves_what_it_prefetched_to_another,
    each_kind_of_exchange_routes,
    a_request_is_answered_directly,
    publishes_are_confirmed_or_returned,
    a_rejected_message_returns_through_a_queue_that_waits
);

struct Program {
    channel: Channel,
    _connection: Connection,
}

impl Program {
    async fn connect(url: &str) -> Result<Self> {
        let connection = Connection::connect(url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Self { channel, _connection: connection })
    }

    async fn declare(&self, queue: &str, arguments: FieldTable) -> Result<lapin::Queue> {
        Ok(self
            .channel
            .queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments)
            .await?)
    }

    async fn consume(&self, queue: &str, no_ack: bool) -> Result<Consumer> {
        let options = BasicConsumeOptions { no_ack, ..Default::default() };
        Ok(self.channel.basic_consume(queue.into(), "".into(), options, Default::default()).await?)
    }

    async fn publish(
        &self,
        exchange: &str,
        key: &str,
        body: &str,
        properties: BasicProperties,
    ) -> Result<Confirmation> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        Ok(self
            .channel
            .basic_publish(exchange.into(), key.into(), options, body.as_bytes(), properties)
            .await?
            .await?)
    }
}

async fn next(consumer: &mut Consumer) -> Result<Delivery> {
    Ok(in_time("a delivery", consumer.next()).await?.context("the consumer ended")??)
}

async fn a_lost_worker_leaves_what_it_prefetched_to_another(site: Site) -> Result<()> {
    let proxy = Proxy::start(site.gateway.address()).await?;
    let (lost, survivor) = (
        Program::connect(&format!("amqp://{}", proxy.address())).await?,
        Program::connect(&site.url()).await?,
    );
    survivor.declare("work", Default::default()).await?;
    for body in ["0", "1", "2", "3"] {
        survivor.publish("", "work", body, Default::default()).await?;
    }
    lost.channel.basic_qos(2, Default::default()).await?;
    let mut held = lost.consume("work", false).await?;
    next(&mut held).await?.ack(Default::default()).await?;
    let _unacknowledged = (next(&mut held).await?, next(&mut held).await?);
    assert_eq!(survivor.declare("work", Default::default()).await?.message_count(), 1);
    proxy.cut();

    let (mut rest, mut marks) = (survivor.consume("work", true).await?, Vec::new());
    for _ in 0..3 {
        marks.push(next(&mut rest).await.map(|it| (it.data[0], it.redelivered))?);
    }
    marks.sort_unstable();
    assert_eq!(marks, [(b'1', true), (b'2', true), (b'3', false)]);
    Ok(())
}

async fn each_kind_of_exchange_routes(site: Site) -> Result<()> {
    let program = Program::connect(&site.url()).await?;
    for (name, kind, expected) in [
        ("f", ExchangeKind::Fanout, 3),
        ("d", ExchangeKind::Direct, 1),
        ("t", ExchangeKind::Topic, 2),
    ] {
        program
            .channel
            .exchange_declare(name.into(), kind, Default::default(), Default::default())
            .await?;
        program.declare(name, Default::default()).await?;
        program
            .channel
            .queue_bind(
                name.into(),
                name.into(),
                "a.*".into(),
                Default::default(),
                Default::default(),
            )
            .await?;
        for key in ["a.b", "a.*", "c"] {
            program.publish(name, key, key, Default::default()).await?;
        }
        assert_eq!(program.declare(name, Default::default()).await?.message_count(), expected);
    }
    Ok(())
}

async fn a_request_is_answered_directly(site: Site) -> Result<()> {
    let (client, server) =
        (Program::connect(&site.url()).await?, Program::connect(&site.url()).await?);
    server.declare("questions", Default::default()).await?;
    let mut questions = server.consume("questions", true).await?;
    let mut answers = client.consume("amq.rabbitmq.reply-to", true).await?;
    let properties = BasicProperties::default().with_correlation_id("7".into());
    client
        .publish(
            "",
            "questions",
            "?",
            properties.clone().with_reply_to("amq.rabbitmq.reply-to".into()),
        )
        .await?;
    let reply_to =
        next(&mut questions).await?.properties.reply_to().clone().context("no address")?;
    server.publish("", reply_to.as_str(), "!", properties.clone()).await?;
    let answer = next(&mut answers).await?;
    assert_eq!((&answer.data[..], &answer.properties), (&b"!"[..], &properties));
    Ok(())
}

async fn publishes_are_confirmed_or_returned(site: Site) -> Result<()> {
    let program = Program::connect(&site.url()).await?;
    program.declare("jobs", Default::default()).await?;
    let publishes = (0..500).map(|_| program.publish("", "jobs", "x", Default::default()));
    let confirms = futures::future::try_join_all(publishes).await?;
    assert!(confirms.iter().all(|it| matches!(it, Confirmation::Ack(None))));
    assert_eq!(site.bus.queue_stats("jobs").await?.ready, 500);
    let returned = program.publish("", "nobody", "back", Default::default()).await?.take_message();
    assert_eq!(returned.map(|it| (it.reply_code, it.delivery.data)), Some((312, b"back".to_vec())));
    Ok(())
}

async fn a_rejected_message_returns_through_a_queue_that_waits(site: Site) -> Result<()> {
    let program = Program::connect(&site.url()).await?;
    let onward = |queue| {
        table([("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(queue))])
    };
    let mut waits = onward("tasks");
    waits.insert("x-message-ttl".into(), AMQPValue::LongUInt(50));
    program.declare("tasks", onward("waiting")).await?;
    program.declare("waiting", waits).await?;
    program
        .publish("", "tasks", "again", BasicProperties::default().with_expiration("60000".into()))
        .await?;
    let mut tasks = program.consume("tasks", false).await?;
    next(&mut tasks).await?.reject(BasicRejectOptions { requeue: false }).await?;
    let again = next(&mut tasks).await?;
    let headers = again.properties.headers().as_ref().context("no headers")?.inner();
    let deaths = headers["x-death"].as_array().context("no deaths")?.as_slice();
    let first = deaths[1].as_field_table().context("no table")?.inner();
    assert_eq!(
        (&first["original-expiration"], again.properties.expiration()),
        (&text("60000"), &None)
    );
    assert_eq!(headers["x-last-death-queue"], text("waiting"));
    Ok(())
}
