//! A process that publishes and consumes is killed again and again. It is a copy of this program.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    io::{BufRead, BufReader, Read},
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use dotroute_file::{Bus, Message, Outgoing, permanent};
use dotroute_testkit::Process;
use futures::{StreamExt, stream};

use crate::site::{JOBS, Site, close};

const DIRECTORY: &str = "DOTROUTE_TEST_DIRECTORY";
const ROUND: &str = "DOTROUTE_TEST_ROUND";
const NAME: &str = "kills::nothing_confirmed_is_lost_repeated_unmarked_or_out_of_order";
const ROUND_JOBS: u64 = 1_000_000;

/// In one write, so that no kill splits it.
fn say(word: &str, job: u64, delivery: u32) {
    let line = format!("\nsaid {word} {job} {delivery}\n");
    print!("{line}");
}

async fn consume(bus: &Bus, handled: impl Fn(u64, u32) + Send + Sync + 'static) -> Result<()> {
    let handle = move |job: Message<u64>| {
        handled(*job.body(), job.deliveries());
        assert_eq!(job.redelivered(), job.deliveries() > 1);
        async move {
            if job.body().is_multiple_of(17) { Err(permanent("poison").into()) } else { Ok(()) }
        }
    };
    Ok(bus.queue(JOBS).bind(JOBS).handle(handle).await.map(drop)?)
}

async fn be_the_child(site: Site, round: u64) -> Result<()> {
    // Its parent holds the other end, so it cannot outlive that.
    std::thread::spawn(|| std::process::exit(std::io::stdin().lines().count() as i32));
    let bus = site.open(if round.is_multiple_of(2) { "sync=full" } else { "sync=normal" }).await?;
    consume(&bus, |job, delivery| say("handled", job, delivery)).await?;
    say("ready", 0, 0);
    let bursts = (round * ROUND_JOBS..).step_by(5).map(|first| {
        let answers = bus.publish_all((first..first + 5).map(|job| Outgoing::new(JOBS, &job)));
        async move { (first..).zip(answers.await) }
    });
    let mut answers = stream::iter(bursts).buffered(3).flat_map(stream::iter);
    while let Some((job, answer)) = answers.next().await {
        answer?;
        say("confirmed", job, 0);
    }
    Ok(())
}

/// Returns all that the child said. One in five is killed while it starts.
fn run_and_kill(site: &Site, round: u64, rng: &mut fastrand::Rng) -> Result<String> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["--exact", NAME, "--include-ignored", "--nocapture"]);
    command.env(DIRECTORY, &site.path).env(ROUND, round.to_string());
    let mut child = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let (mut output, mut said) =
        (BufReader::new(child.take_stdout().context("no output")?), String::new());
    let awaits_start = rng.u8(..5) > 0;
    while awaits_start && !said.ends_with("ready 0 0\n") && output.read_line(&mut said)? > 0 {}
    std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
    ensure!(child.ended()?.is_none(), "the child ended by itself: {said}");
    child.kill()?;
    output.read_to_string(&mut said)?;
    Ok(said)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "kills a process a hundred times; run `cargo xtask test`"]
async fn nothing_confirmed_is_lost_repeated_unmarked_or_out_of_order() -> Result<()> {
    if let Some(directory) = env::var_os(DIRECTORY) {
        return be_the_child(Site::at(Path::new(&directory)), env::var(ROUND)?.parse()?).await;
    }
    let kills = if env::var_os("DOTROUTE_FULL_SIZE").is_some() { 1_000 } else { 100 };
    let (site, mut rng) = (Site::new()?, fastrand::Rng::with_seed(17));
    let (mut confirmed, mut handled) = (BTreeSet::new(), Vec::new());
    for round in 0..kills {
        for line in run_and_kill(&site, round, &mut rng)?.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["said", "confirmed", job, _] => _ = confirmed.insert(job.parse::<u64>()?),
                ["said", "handled", job, delivery] => {
                    handled.push((job.parse()?, delivery.parse()?))
                }
                _ => {}
            }
        }
    }
    let (bus, (sender, rest)) = (site.open("").await?, std::sync::mpsc::channel());
    consume(&bus, move |job, delivery| sender.send((job, delivery)).unwrap()).await?;
    bus.idle().await?;
    handled.extend(rest.try_iter());

    let mut last_delivery = BTreeMap::<u64, u32>::new();
    for &(job, delivery) in &handled {
        let is_in_order = last_delivery.last_key_value().is_none_or(|(&last, _)| last < job);
        match last_delivery.insert(job, delivery) {
            Some(before) => assert!(before < delivery, "{job} came again unmarked"),
            None => assert!(is_in_order, "{job} came out of order"),
        }
    }
    // Enough kills in a row make a dead letter of any message.
    let dead = bus.dead_letters(JOBS).list(usize::MAX).await?;
    let dead = dead.iter().map(|it| it.message.decode()).collect::<Result<Vec<u64>, _>>()?;
    assert!(dead.is_sorted_by(|a, b| a < b), "a dead letter is there twice");
    let seen = BTreeSet::from_iter(last_delivery.keys().chain(&dead).copied());
    assert_eq!(confirmed.difference(&seen).next(), None, "it was lost");
    let queue = bus.stats().await?.queues.remove(0);
    assert!(queue.adds_up() && queue.depth() == 0, "{queue:?}");
    assert_eq!(
        (queue.counters.enqueued, queue.counters.dead_lettered),
        (seen.len() as u64, dead.len() as u64)
    );

    let repeats = handled.len() - last_delivery.len();
    println!("{kills} kills, {} confirmed, {repeats} marked repeats", confirmed.len());
    assert!(repeats > 0 && confirmed.len() > kills as usize, "the kills met too little work");
    close(bus).await
}
