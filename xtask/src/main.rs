//! The project's own commands.

mod bench;
mod browser;
mod chaos;
mod compat;
mod cycles;
mod fuzz;
mod install;
mod integration;
mod javascript;
mod lint;
mod no_io;
mod promtool;
mod python;
mod redis_server;
mod simulate;
mod system_package;
mod test;

use clap::Parser;
use xshell::Shell;

/// The commands that build and check dotroute.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test, installing what is missing.
    Test(test::Test),
    /// Test transports against real servers, which are started and stopped for each test.
    Integration(integration::Integration),
    /// Check against the release: its API, examples, stored data, frames, clients and hub.
    Compat(compat::Compat),
    /// Break publishers, consumers and servers, and check what was promised.
    Chaos(chaos::Chaos),
    /// Run the state machines under seeded faults, on a fake clock.
    Simulate(simulate::Simulate),
    /// Check formatting, module cycles, clippy, the docs, each feature alone, the Python, and that
    /// core does no I/O.
    Lint {
        /// Do only this part.
        part: Option<lint::Part>,
    },
    /// Measure dotroute beside its peers, and print the ratios.
    Bench(bench::Bench),
    /// Fuzz what dotroute parses itself. It needs Linux and a C++ compiler.
    Fuzz(fuzz::Fuzz),
    /// Try each way to install dotroute, from a folder outside the checkout.
    Install,
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    match task {
        Task::Test(test) => test.run(&sh),
        Task::Integration(integration) => integration.run(&sh),
        Task::Compat(compat) => compat.run(&sh),
        Task::Chaos(chaos) => chaos.run(&sh),
        Task::Simulate(simulate) => simulate.run(&sh),
        Task::Fuzz(fuzz) => fuzz.run(&sh),
        Task::Install => install::run(&sh),
        Task::Lint { part } => lint::run(&sh, part),
        Task::Bench(bench) => bench.run(&sh),
    }
}
