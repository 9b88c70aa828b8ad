//! `cargo xtask simulate`

use std::{
    collections::BTreeMap,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use clap::Parser;
use dotroute_chaos::{checker, schedule::Fault, summary::Summary};
use dotroute_simulation::simulate;
use parking_lot::Mutex;

/// Runs the state machines under faults, one seed after another, until one has a finding.
#[derive(Parser)]
#[command(name = "cargo xtask simulate")]
struct Arguments {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Stop once this many faults have been injected.
    #[arg(long, default_value_t = 1_000_000)]
    faults: u64,
    /// How many seeds run at a time.
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Run only that seed, and print its history.
    #[arg(long)]
    replay: bool,
}

#[derive(Default)]
struct Totals {
    seeds: u64,
    faults: BTreeMap<Fault, u64>,
    confirmed: u64,
    handled: u64,
    lapses: u64,
    repeats: u64,
    failed: Option<(u64, Summary)>,
}

impl Totals {
    fn faults(&self) -> u64 {
        self.faults.values().sum()
    }

    fn add(&mut self, seed: u64, summary: Summary) {
        self.seeds += 1;
        for (&fault, count) in &summary.faults {
            *self.faults.entry(fault).or_default() += count;
        }
        self.confirmed += summary.confirmed;
        self.handled += summary.handled;
        self.lapses += summary.lapses;
        self.repeats += summary.repeats;
        if !summary.violations.is_empty() {
            self.failed = Some((seed, summary));
        }
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if arguments.replay {
        let history = simulate(arguments.seed);
        history.iter().for_each(|entry| println!("{entry:?}"));
        let summary = checker::check(history);
        print!("{summary}");
        return ExitCode::from(u8::from(!summary.violations.is_empty()));
    }
    let (next_seed, totals) = (AtomicU64::new(arguments.seed), Mutex::new(Totals::default()));
    let goes_on = |totals: &Totals| totals.failed.is_none() && totals.faults() < arguments.faults;
    let work = || {
        while goes_on(&totals.lock()) {
            let seed = next_seed.fetch_add(1, Ordering::Relaxed);
            let summary = checker::check(simulate(seed));
            totals.lock().add(seed, summary);
        }
    };
    thread::scope(|scope| (0..arguments.threads).for_each(|_| drop(scope.spawn(work))));

    let totals = totals.into_inner();
    let Totals { seeds, confirmed, handled, lapses, repeats, .. } = totals;
    println!("{} faults in {seeds} seeds from {}", totals.faults(), arguments.seed);
    totals.faults.iter().for_each(|(fault, count)| println!("  {count} {fault}"));
    println!("{confirmed} confirmed, {handled} handled, {lapses} lapses, {repeats} marked repeats");
    let Some((seed, summary)) = totals.failed else {
        println!("no finding");
        return ExitCode::SUCCESS;
    };
    print!("\ncargo xtask simulate --replay --seed {seed}\n{summary}");
    ExitCode::FAILURE
}
