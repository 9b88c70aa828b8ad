//! Publishes each line `TOPIC [PAYLOAD]` of standard input to one subscriber for each pattern, and
//! prints how many each got and how many reached none.
//!
//!     cargo run --release --example route -- 'status.installed.#' '#.libc6' < topics.txt

use std::{
    io::{BufRead, Read},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use dotroute::{Bus, Message, Outgoing, Overflow, limits};

const LONGEST_LINE: usize = limits::NAME_BYTES + limits::PAYLOAD_BYTES + " \r\n".len();

/// Counts the lines `TOPIC [PAYLOAD]` of standard input that each pattern receives.
#[derive(Parser)]
struct Arguments {
    /// A pattern such as 'order.*.eu.#'. Quote it, or the shell expands it.
    #[arg(required = true)]
    patterns: Vec<String>,
    /// The bus.
    #[arg(long, env = "DOTROUTE_URL", hide_env_values = true, default_value = "mem://")]
    url: String,
}

async fn count(received: Arc<AtomicU64>, _: Message) -> Result<()> {
    received.fetch_add(1, Relaxed);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { patterns, url } = Arguments::parse();
    let bus = dotroute::connect(url).await?;
    let counts: Vec<_> = patterns.iter().map(|_| Arc::default()).collect();
    for (pattern, received) in patterns.iter().zip(&counts) {
        // Small queues that make the publisher wait keep memory flat, however long the input is.
        let queue =
            bus.subscribe(pattern).capacity(16_384).max_bytes(64 << 20).overflow(Overflow::Wait);
        queue.handle_with(Arc::clone(received), count).await?;
    }

    let unrouted = publish_lines(&bus).await;
    let report = bus.shutdown(Duration::from_secs(60)).await?;
    let unrouted = unrouted?;
    ensure!(report.is_clean(), "the counts are incomplete: {report:?}");
    for (pattern, received) in patterns.iter().zip(counts) {
        println!("{pattern}\t{}", received.load(Relaxed));
    }
    println!("unrouted\t{unrouted}");
    Ok(())
}

/// Returns how many lines were unrouted.
async fn publish_lines(bus: &Bus) -> Result<u64> {
    // This decodes UTF-16 by its byte-order mark, drops UTF-8's, and passes other bytes as they are.
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(std::io::stdin());
    let mut input = std::io::BufReader::new(text);
    let (mut line, mut line_number, mut unrouted) = (Vec::new(), 0_u64, 0);
    loop {
        let (mut line_numbers, mut messages, mut bytes) = (Vec::new(), Vec::new(), 0);
        while messages.len() < 1_000 && bytes < 1 << 20 {
            line.clear();
            if (&mut input).take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            line_number += 1;
            if let Some(message) = parse(&line).with_context(|| format!("line {line_number}"))? {
                line_numbers.push(line_number);
                messages.push(message);
                bytes += line.len();
            }
        }
        if messages.is_empty() {
            return Ok(unrouted);
        }
        for (line_number, answer) in line_numbers.into_iter().zip(bus.publish_all(messages).await) {
            unrouted +=
                u64::from(answer.with_context(|| format!("line {line_number}"))?.queues() == 0);
        }
    }
}

/// A blank line is no message.
fn parse(line: &[u8]) -> Result<Option<Outgoing>> {
    ensure!(line.len() <= LONGEST_LINE, "it is longer than the largest message");
    let mut parts = line.trim_ascii().splitn(2, u8::is_ascii_whitespace);
    let topic =
        str::from_utf8(parts.next().unwrap_or_default()).context("the topic is not UTF-8")?;
    let payload = parts.next().unwrap_or_default().to_vec();
    Ok((!topic.is_empty()).then(|| Outgoing::new(topic, payload)))
}
