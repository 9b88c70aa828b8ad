//! A client or a hub that a test drives through standard input and output. This file is compiled
//! against the work tree and against the release, so it can use only the release's API.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, bail};
use dotroute::{
    Bus, Bytes, ContentType, Deliveries, Delivery, Envelope, Hub, Message, Outgoing, Retry,
};
use dotroute_compat::request::{DeadLetter, Received, Request, Sample};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

/// More than any test stores.
const LIST_LIMIT: usize = 1_000;

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    match std::env::args().nth(1).as_deref() {
        None => bail!("give `hub`, or the URL of a bus"),
        Some("hub") => {
            let hub = Hub::builder().listen("127.0.0.1:0").start().await?;
            println!("{}", json!(hub.url()));
            // The input ends with the test, however that ends.
            while input.next_line().await?.is_some() {}
        }
        Some(url) => {
            let bus = dotroute::connect(url).await?;
            let mut client = Client { bus, stream: None, held: HashMap::new() };
            println!("{}", Value::Null);
            while let Some(line) = input.next_line().await? {
                let answer = client.answer(serde_json::from_str(&line)?).await;
                println!("{}", answer.context(line)?);
            }
        }
    }
    Ok(())
}

struct Client {
    bus: Bus,
    stream: Option<Deliveries>,
    held: HashMap<String, Delivery>,
}

impl Client {
    async fn answer(&mut self, request: Request) -> Result<Value> {
        let bus = self.bus.clone();
        match request {
            Request::Declare { queue, bindings, capacity } => {
                let queue = bindings.iter().fold(bus.queue(queue), |queue, it| queue.bind(it));
                capacity.into_iter().fold(queue, |queue, it| queue.capacity(it)).declare().await?;
            }
            Request::Publish(samples) => {
                let batch = samples.into_iter().map(outgoing).collect::<Result<Vec<_>>>()?;
                let results = bus.publish_all(batch).await.into_iter().map(|result| {
                    result.map(|it| it.queues()).map_err(|error| format!("{:?}", error.kind()))
                });
                return Ok(json!(Vec::from_iter(results)));
            }
            Request::Consume { queue, prefetch } => {
                self.stream = Some(bus.queue(queue).prefetch(prefetch).stream().await?);
            }
            Request::Subscribe { pattern } => {
                self.stream = Some(bus.subscribe(pattern).stream().await?);
            }
            Request::Take(count) => return Ok(json!(self.take(count).await?)),
            Request::Ack(ids) => {
                for id in ids {
                    self.remove_held(&id)?.ack();
                }
            }
            Request::Reject { id, reason } => self.remove_held(&id)?.reject(reason),
            Request::Fail { queue, attempts, reason } => {
                let pause = Duration::from_millis(1);
                let queue = bus.queue(queue).retry(Retry::attempts(attempts).backoff(pause, pause));
                queue
                    .handle(move |_: Message| std::future::ready(Err(reason.clone().into())))
                    .await?;
            }
            Request::Peek { queue } => {
                let messages = bus.peek(queue, LIST_LIMIT).await?;
                return Ok(json!(Vec::from_iter(messages.iter().map(received))));
            }
            Request::DeadLetters { queue } => {
                let letters = bus.dead_letters(queue).list(LIST_LIMIT).await?;
                return Ok(json!(Vec::from_iter(letters.iter().map(dead_letter))));
            }
            Request::Redrive { queue } => {
                return Ok(json!(bus.dead_letters(queue).redrive_all().await?));
            }
            Request::Stats => return Ok(json!(bus.stats().await?)),
            Request::Shutdown => {
                self.stream = None;
                self.held.clear();
                bus.shutdown(Duration::from_secs(20)).await?;
            }
        }
        Ok(Value::Null)
    }

    async fn take(&mut self, count: usize) -> Result<Vec<Received>> {
        let stream = self.stream.as_mut().context("no stream is open")?;
        let mut taken = Vec::new();
        for _ in 0..count {
            let delivery = stream.next().await.context("the stream has ended")??;
            taken.push(received(&delivery));
            self.held.insert(delivery.id().to_string(), delivery);
        }
        Ok(taken)
    }

    fn remove_held(&mut self, id: &str) -> Result<Delivery> {
        self.held.remove(id).with_context(|| format!("{id} is not held"))
    }
}

fn outgoing(sample: Sample) -> Result<Outgoing> {
    let body = (ContentType::new(&sample.content_type)?, Bytes::from(sample.payload));
    let message = Outgoing::new(sample.topic, body).id(sample.id);
    Ok(sample.headers.into_iter().fold(message, |it, (name, value)| it.header(name, value)))
}

fn sample(message: &Envelope) -> Sample {
    Sample {
        id: message.id().to_string(),
        topic: message.topic().to_string(),
        content_type: message.content_type().to_string(),
        headers: message.headers().clone(),
        payload: message.payload().to_vec(),
    }
}

fn received(message: &Message) -> Received {
    Received {
        message: sample(message),
        time: message.time(),
        deliveries: message.deliveries(),
        redelivered: message.redelivered(),
    }
}

fn dead_letter(letter: &dotroute::DeadLetter) -> DeadLetter {
    DeadLetter {
        id: letter.id,
        message: sample(&letter.message),
        reason: letter.failure.reason.clone(),
        attempts: letter.failure.attempts,
        time: letter.time(),
    }
}
