//! `cargo xtask install`: each way to get dotroute, tried from outside the checkout.

use std::{
    collections::BTreeSet,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

const PACKAGES: [&str; 7] = [
    "dotroute-amqp",
    "dotroute-core",
    "dotroute-file",
    "dotroute-mem",
    "dotroute-redis",
    "dotroute-zmq",
    "dotroute",
];

/// Each of them is checked beside `mem` alone. The transports are built and run, each without it.
const OTHER_FEATURES: [&str; 6] =
    ["amqp", "cron", "dashboard", "metrics", "opentelemetry", "tower"];
/// What the README's first command may compile.
const MOST_CRATES: usize = 90;

/// A first program. `CRATE` and `CONNECT` are filled in.
const PROGRAM: &str = r#"
use CRATE::*;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap();
    let bus = CONNECT;
    bus.subscribe("order.#")
        .handle(|cents: Message<u32>| async move {
            println!("{} {}", cents.topic(), cents.body());
            Ok(())
        })
        .await?;
    bus.publish("order.created", &1999).await?;
    bus.shutdown(std::time::Duration::from_secs(30)).await.map(drop)
}
"#;

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let checkout = sh.current_dir().canonicalize()?;
    let git = format!("file://{}", checkout.display());
    let redis_server = crate::redis_server::find_or_install(sh)?;
    let scratch = sh.create_temp_dir()?;
    let outside = scratch.path();
    let _one_build = sh.push_env("CARGO_TARGET_DIR", checkout.join("target/install"));

    let _nothing_is_built_twice = sh.push_env("CARGO_INCREMENTAL", "0");
    run_first_command(sh)?;
    let packages = PACKAGES.map(|package| format!("--package={package}"));
    cmd!(sh, "cargo package {packages...} --no-verify --allow-dirty").run()?;
    let _in_scratch = sh.push_dir(outside);
    let mut patches = String::from("[patch.crates-io]\n");
    for package in PACKAGES {
        let name = format!("{package}-{}", env!("CARGO_PKG_VERSION"));
        cmd!(sh, "tar -xzf {checkout}/target/install/package/{name}.crate").run()?;
        patches += &format!("{package} = {{ path = {:?} }}\n", outside.join(name));
    }

    eprintln!("What is installed through git is the last commit, not the work tree.");
    cmd!(sh, "cargo install --debug --locked --root . --git {git} dotroute --features cli")
        .run()?;
    let (redis, hub) = (outside.join("redis.sock"), outside.join("hub.sock"));
    let mut command = Command::new(redis_server);
    let _redis = Server::start(
        command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&redis),
        &redis,
    )?;
    let mut command = Command::new(outside.join("bin/dotroute"));
    let _hub = Server::start(
        command.args(["hub", "--listen", &format!("ipc://{}", hub.display())]),
        &hub,
    )?;

    let backends = [
        ("mem", "mem://".to_owned(), "MemTransport::connect(&url)?"),
        ("file", "file://data".to_owned(), "FileTransport::connect(&url).await?"),
        (
            "redis",
            format!("redis+unix://{}", redis.display()),
            "RedisTransport::connect(&url).await?",
        ),
        ("zmq", format!("zmq+ipc://{}", hub.display()), "ZmqTransport::connect(&url).await?"),
    ];
    let project = Project { sh, lock: checkout.join("Cargo.lock") };
    for (feature, url, transport) in &backends {
        let alone = format!("dotroute-{feature} = {{ git = {git:?} }}");
        project.routes(
            &alone,
            &format!("dotroute_{feature}"),
            &format!("Bus::new({transport})"),
            url,
        )?;
        let facade = format!(
            "dotroute = {{ git = {git:?}, default-features = false, features = [{feature:?}] }}"
        );
        project.routes(&facade, "dotroute", "connect(url).await?", url)?;
    }
    let packaged = |features: &[&str]| {
        format!(
            "dotroute = {{ version = \"*\", default-features = false, features = {features:?} }}\n{patches}"
        )
    };
    for (feature, url, _) in &backends {
        project.routes(&packaged(&[feature]), "dotroute", "connect(url).await?", url)?;
    }
    for feature in OTHER_FEATURES {
        project.write(&packaged(&["mem", feature]), "dotroute", "connect(url).await?")?;
        cmd!(sh, "cargo check --quiet --manifest-path newcomer/Cargo.toml").run()?;
    }
    eprintln!("every way to install works");
    Ok(())
}

fn run_first_command(sh: &Shell) -> Result<()> {
    let readme = sh.read_file("README.md")?;
    let command = readme.lines().find_map(|line| line.strip_prefix("cargo "));
    let command =
        command.and_then(|line| line.split('#').next()).context("the README has no command")?;
    let arguments = command.split_whitespace();
    let output =
        cmd!(sh, "cargo {arguments...} --message-format json").env_remove("DOTROUTE_URL").read()?;
    let built = output.lines().filter_map(|line| line.parse::<Value>().ok());
    let crates =
        BTreeSet::from_iter(built.filter_map(|it| Some(it.get("package_id")?.to_string()))).len();
    eprintln!("`cargo {}` compiles {crates} crates", command.trim());
    ensure!((1..=MOST_CRATES).contains(&crates), "keep that to {MOST_CRATES}");
    Ok(())
}

struct Project<'a> {
    sh: &'a Shell,
    /// The checkout's versions of other crates, so that they are compiled once.
    lock: PathBuf,
}

impl Project<'_> {
    fn write(&self, dependency: &str, library: &str, connect: &str) -> Result<()> {
        let sh = self.sh;
        let package = "[package]\nname = \"newcomer\"\nedition = \"2024\"\n[workspace]";
        let tokio = "tokio = { version = \"1\", features = [\"macros\", \"net\", \"io-util\"] }";
        sh.write_file(
            "newcomer/Cargo.toml",
            format!("{package}\n[dependencies]\n{tokio}\n{dependency}\n"),
        )?;
        sh.write_file(
            "newcomer/src/main.rs",
            PROGRAM.replace("CRATE", library).replace("CONNECT", connect),
        )?;
        sh.copy_file(&self.lock, "newcomer")?;
        eprintln!("with {}", dependency.lines().next().unwrap_or_default());
        Ok(())
    }

    fn routes(&self, dependency: &str, library: &str, connect: &str, url: &str) -> Result<()> {
        let sh = self.sh;
        self.write(dependency, library, connect)?;
        let output =
            cmd!(sh, "cargo run --quiet --manifest-path newcomer/Cargo.toml -- {url}").read()?;
        ensure!(output == "order.created 1999", "the program printed {output:?}");
        Ok(())
    }
}

/// A server on a Unix socket, which is stopped on drop.
struct Server(Child);

impl Server {
    fn start(command: &mut Command, socket: &Path) -> Result<Self> {
        let child = command.stdout(Stdio::null()).spawn();
        let server = Self(child.with_context(|| format!("cannot start {command:?}"))?);
        let began = Instant::now();
        while UnixStream::connect(socket).is_err() {
            ensure!(began.elapsed() < Duration::from_secs(30), "{command:?} does not listen");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(cause) = self.0.kill().and_then(|()| self.0.wait()) {
            eprintln!("cannot stop the server with the id {}: {cause}", self.0.id());
        }
    }
}
