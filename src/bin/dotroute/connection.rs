//! Opening and closing the bus that a command works on.

use std::{env, time::Duration};

use anyhow::{Result, anyhow, ensure};
use dotroute::{Bus, ShutdownReport, transport::Address};

use crate::{signals::Signals, terminal};

pub(crate) const URL_VARIABLE: &str = "DOTROUTE_URL";
pub(crate) const LOCAL_HUB: &str = "zmq://127.0.0.1:7470";
/// The time for the last acknowledgements to reach the backend.
const GRACE: Duration = Duration::from_secs(5);

/// A suggested command names its exchange, and leaves the secrets to the environment.
pub(crate) fn with_secrets(url: &str) -> String {
    let is_same = |whole: &String| Address::without_secrets(whole).is_ok_and(|it| it == url);
    env::var(URL_VARIABLE).ok().filter(is_same).unwrap_or_else(|| url.to_owned())
}

pub(crate) async fn connect(url: &str) -> Result<Bus> {
    dotroute::connect(with_secrets(url)).await.map_err(|error| match url {
        LOCAL_HUB => anyhow!(
            "{error}. Start a hub with `dotroute hub`, or name an exchange with --url or DOTROUTE_URL"
        ),
        _ => error.into(),
    })
}

pub(crate) async fn open(url: &str) -> Result<Bus> {
    let bus = connect(url).await?;
    if Address::scheme_of(url)? == "mem" {
        terminal::warn("a mem:// exchange is this command's own; no other program shares it");
    }
    Ok(bus)
}

/// It may be called again, and then gives the same report.
pub(crate) async fn close(bus: &Bus, signals: &Signals) -> Result<ShutdownReport> {
    Ok(tokio::select! {
        biased;
        () = signals.stop_now() => bus.shutdown(Duration::ZERO).await?,
        report = bus.shutdown(GRACE) => report?,
    })
}

/// Closes a bus that has consumed, for which an unreachable backend is a failure: the quiet that
/// ended the command may have been an outage.
pub(crate) async fn close_consumer(bus: &Bus, signals: &Signals) -> Result<()> {
    ensure!(
        !close(bus, signals).await?.cut_off,
        "the backend is out of reach, so the last messages may be delivered again"
    );
    Ok(())
}
