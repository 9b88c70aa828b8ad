//! `cargo xtask bench`

use anyhow::Result;
use xshell::{Shell, cmd};

pub(crate) const MANIFEST: &str = "xtask/bench/Cargo.toml";
const LIGHT: &str = "--light";

#[derive(clap::Args)]
#[command(after_help = "\
Options, in any place:
  --light       Build only the quick peers: tokio's channels, HashMap, redis-rs and NATS
  --list        Name the cases
  --rounds N    Take the median of N measurements [default: 3]
  --millis N    Let one measurement last about this long [default: 500]
  --json        Print JSON, with the reading of every round
  --markdown    Print the table as Markdown")]
pub(crate) struct Bench {
    /// Run only these: a case such as `redis/pipe`, or half a name such as `redis` or `latency`.
    #[arg(value_name = "CASE", allow_hyphen_values = true)]
    arguments: Vec<String>,
}

impl Bench {
    pub(crate) fn run(self, sh: &Shell) -> Result<()> {
        let is_light = self.arguments.iter().any(|argument| argument == LIGHT);
        let features = is_light.then_some("--no-default-features");
        let arguments = self.arguments.iter().filter(|argument| *argument != LIGHT);
        cmd!(sh, "cargo run --release --manifest-path {MANIFEST} {features...} -- {arguments...}")
            .env("DOTROUTE_REDIS_SERVER", crate::redis_server::find_or_install(sh)?)
            .run()?;
        Ok(())
    }
}
