//! One libFuzzer program for all targets. `DOTROUTE_FUZZ_TARGET` picks one, and the first argument
//! is its corpus.
#![no_main]

mod frame_guard;
mod patterns;
mod seeds;

use std::{path::PathBuf, sync::LazyLock};

struct Target {
    run: fn(&[u8]),
    seeds: Vec<Vec<u8>>,
}

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    match std::env::var("DOTROUTE_FUZZ_TARGET").expect("run this with `cargo xtask fuzz`").as_str()
    {
        "amqp" => {
            let samples = dotroute_amqp::fuzzing::samples();
            Target {
                run: dotroute_amqp::fuzzing::connection,
                seeds: [vec![samples.concat()], samples].concat(),
            }
        }
        "patterns" => Target { run: patterns::run, seeds: seeds::patterns() },
        "urls" => Target { run: urls, seeds: seeds::urls() },
        "frame_guard" => Target { run: frame_guard::run, seeds: seeds::frames() },
        "hub_messages" => {
            Target { run: dotroute_zmq::fuzzing::messages, seeds: seeds::hub_messages() }
        }
        "redis_entries" => {
            Target { run: dotroute_redis::fuzzing::entry, seeds: seeds::redis_entries() }
        }
        other => panic!("there is no target {other:?}"),
    }
});

/// These only read a URL, and connect to nothing.
fn urls(input: &[u8]) {
    if let Ok(url) = str::from_utf8(input) {
        dotroute_redis::fuzzing::url(url);
        dotroute_zmq::fuzzing::url(url);
    }
}

fn write_seeds() {
    let corpus = PathBuf::from(std::env::args_os().nth(1).expect("name the corpus"));
    for (number, seed) in TARGET.seeds.iter().enumerate().filter(|_| corpus.is_dir()) {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("cannot write a seed");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| (TARGET.run)(input));
