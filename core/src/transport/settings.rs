//! The settings that every transport has.

use std::time::Duration;

use crate::{Error, Result, name::check_name};

const SHORTEST_LIVENESS: Duration = Duration::from_millis(100);
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// What a client is told in any URL, whatever its transport.
#[derive(Clone, Debug, Eq)]
pub struct Settings {
    exchange: String,
    client: String,
    liveness: Duration,
    timeout: Duration,
    /// That from which they were read, without its secrets.
    pub(crate) url: Option<String>,
}

/// Where they were read from makes no difference.
impl PartialEq for Settings {
    fn eq(&self, other: &Self) -> bool {
        let Self { exchange, client, liveness, timeout, url: _ } = self;
        (exchange, client, liveness, timeout)
            == (&other.exchange, &other.client, &other.liveness, &other.timeout)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            exchange: "default".to_owned(),
            client: format!("{:08x}", uuid::Uuid::new_v4().as_fields().0),
            liveness: Duration::from_secs(30),
            timeout: Duration::from_secs(30),
            url: None,
        }
    }
}

impl Settings {
    pub(super) const OPTIONS: [&str; 4] = ["exchange", "client", "liveness", "timeout"];

    /// Sets one of the URL options `exchange`, `client`, `liveness` and `timeout`.
    pub fn with(mut self, option: &str, value: &str) -> Result<Self> {
        let name = |what| check_name(what, value).map(|()| value.to_owned());
        match option {
            "exchange" => self.exchange = name("exchange name")?,
            "client" => self.client = name("client name")?,
            "liveness" => self.liveness = duration(option, value, SHORTEST_LIVENESS)?,
            "timeout" => self.timeout = duration(option, value, SHORTEST_TIMEOUT)?,
            _ => return Err(Error::invalid(format!("there is no setting {option:?}"))),
        }
        Ok(self)
    }

    /// Which of the backend's isolated exchanges to use: any text of 1 to 255 bytes.
    pub fn exchange(&self) -> &str {
        &self.exchange
    }

    /// What stats call this client's consumers, unless they have names of their own.
    pub fn client(&self) -> &str {
        &self.client
    }

    /// How long the backend keeps a silent session: 100 ms to a day.
    pub fn liveness(&self) -> Duration {
        self.liveness
    }

    /// How long a publish or another call may take, reconnecting included: at most a day.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}

fn duration(option: &str, value: &str, shortest: Duration) -> Result<Duration> {
    match humantime::parse_duration(value) {
        Ok(duration) if (shortest..=LONGEST).contains(&duration) => Ok(duration),
        _ => Err(Error::invalid(format!(
            "{option}={value:?} is not a duration from {shortest:?} to 24h; write it like {option}=5s"
        ))),
    }
}
