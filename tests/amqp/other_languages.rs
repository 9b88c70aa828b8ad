//! Node's and Python's clients, as their registries have them.

use std::{env, path::Path};

use anyhow::{Context, Result, ensure};
use dotroute::{Json, Message};
use dotroute_testkit::{RedisTls, in_time};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::process::Command;

use crate::site::{Site, spawn};

on_every_backend!(
    #[ignore = "needs Node and Python; `cargo xtask integration amqp` runs it"]
    amqplib_routes_and_passes_its_own_tests,
    pika_works,
    celery_works,
    native_programs_and_pika_understand_each_other
);

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/amqp/scripts");

fn variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("{name} is not set; run `cargo xtask integration amqp`"))
}

async fn run(command: &mut Command, url: &str) -> Result<()> {
    let output = command.current_dir(SCRIPTS).env("URL", url).kill_on_drop(true).output().await?;
    let [out, log] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success(), "{out}{log}");
    Ok(())
}

fn python(arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(variable("DOTROUTE_PYTHON")?);
    command.arg("-B").args(arguments);
    Ok(command)
}

async fn amqplib_routes_and_passes_its_own_tests(site: Site) -> Result<()> {
    let modules = &variable("DOTROUTE_NODE_MODULES")?;
    run(Command::new("node").arg("routing.cjs").env("NODE_PATH", modules), &site.url()).await?;

    let mut mocha = Command::new(Path::new(modules).join(".bin/mocha"));
    mocha.current_dir(Path::new(modules).join("amqplib")).env("URL", site.url()).kill_on_drop(true);
    mocha.args(["--ui=tdd", "--exit", "--reporter=json", "--timeout=20000"]);
    let output = mocha.args(["test/channel_api.js", "test/callback_api.js"]).output().await?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let failures = report["failures"].as_array().context("no report")?;
    let names = Vec::from_iter(failures.iter().filter_map(|it| it["fullTitle"].as_str()));
    let expected = [
        "binding, consuming consume via exchange-exchange binding",
        "binding, consuming unbind exchange",
        "bindings bind exchange",
    ];
    assert_eq!(
        (&names[..], &report["stats"]["passes"]),
        (&expected[..], &56.into()),
        "{failures:#?}"
    );
    Ok(())
}

async fn pika_works(site: Site) -> Result<()> {
    run(&mut python(&["-m", "unittest", "with_pika.Jobs"])?, &site.url()).await
}

async fn celery_works(site: Site) -> Result<()> {
    run(&mut python(&["-m", "unittest", "with_celery"])?, &site.url()).await
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u32,
    city: String,
}

/// `with_pika.Native` is the other side.
async fn native_programs_and_pika_understand_each_other(site: Site) -> Result<()> {
    let bus = &site.bus;
    let mut orders = bus.subscribe("order.created.#").stream::<Order>().await?;
    let double = |number: Message<u32>| async move { Ok(2 * number.body()) };
    bus.queue("doubling").bind("number.double").reply(double).await?;
    let native = async {
        let order = in_time("an order", orders.next()).await?.context("it ended")??;
        assert_eq!(*order.body(), Order { id: 7, city: "Köln".into() });
        assert_eq!(
            (order.topic().as_str(), order.header("tenant")),
            ("order.created.eu", Some("acme"))
        );
        let shipped = Json(Order { id: 8, city: "Åre".into() });
        bus.publish("order.shipped.eu", shipped).id("order-8").header("tenant", "acme").await?;
        assert_eq!(bus.request::<String>("text.upper", Json("quiet")).await?.body(), "QUIET");
        anyhow::Ok(())
    };
    let (mut pika, url) = (python(&["-m", "unittest", "with_pika.Native"])?, site.url());
    tokio::try_join!(native, run(&mut pika, &url)).map(drop)
}

#[tokio::test]
#[ignore = "needs Python; `cargo xtask integration amqp` runs it"]
async fn pika_speaks_amqps() -> Result<()> {
    let authority = RedisTls::issue()?;
    let [ca, certificate, key] =
        ["ca.pem", "server.pem", "server.key"].map(|it| authority.file(it).display().to_string());
    let (_gateway, address) = spawn("mem://", &["--tls-cert", &certificate, "--tls-key", &key])?;
    let mut pika = python(&["-m", "unittest", "with_pika.Secure"])?;
    run(pika.env("SSL_CERT_FILE", ca), &format!("amqps://{address}/%2F")).await
}
