//! A client's session: begun, kept alive, moved from link to link, and ended.

use std::{convert::Infallible, sync::Arc, time::Duration};

use dotroute_core::{
    Error, Result,
    transport::{Reconnection, Settings},
};
use tokio::time::sleep;

use crate::{
    endpoint::Endpoint,
    link::{Call, Caller, Link, Listening, random_id, within},
    node::Server,
    script,
};

const LONGEST_ATTEMPT: Duration = Duration::from_secs(5);
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
const LONGEST_BEAT: Duration = Duration::from_secs(1);
/// The heartbeat of a client that has no other way to be woken.
const POLLING_BEAT: Duration = Duration::from_millis(100);

/// The times that follow from a client's settings.
#[derive(Clone, Copy)]
struct Timing {
    liveness: Duration,
    timeout: Duration,
    listening: Listening,
}

impl Timing {
    fn beat(self) -> Duration {
        let longest = if self.listening == Listening::Yes { LONGEST_BEAT } else { POLLING_BEAT };
        (self.liveness / 6).min(longest)
    }

    /// With a beat, this leaves a third of the liveness limit for reconnecting.
    fn silence(self) -> Duration {
        self.liveness / 2
    }

    /// Adds the liveness limit, and how long Redis remembers the client: longer than any repeat of
    /// a publish can take.
    fn tell(self, call: Call<'_>) -> Call<'_> {
        let memory = 2 * (self.liveness + self.timeout) + Duration::from_secs(60);
        call.arg(self.liveness.as_millis()).arg(memory.as_millis())
    }
}

pub(crate) struct Session {
    endpoint: Endpoint,
    caller: Caller,
    timing: Timing,
    epoch: String,
    server: Server,
    /// That the old session is over. It is kept until a new one has begun, since ending the old one
    /// wipes the evidence.
    ended: Option<Reconnection>,
    /// The run of the server that said so. Another may have lost writes since.
    ended_in: Option<String>,
}

impl Session {
    pub(crate) async fn begin(endpoint: Endpoint, settings: &Settings) -> Result<(Self, Link)> {
        let (liveness, timeout) = (settings.liveness(), settings.timeout());
        let name = Arc::clone(&endpoint.name);
        let mut session = Self {
            endpoint,
            caller: Caller::new(settings.exchange()),
            timing: Timing { liveness, timeout, listening: Listening::Yes },
            epoch: String::new(),
            server: Server::default(),
            ended: None,
            ended_in: None,
        };
        let link = within(LONGEST_ATTEMPT, &name, async {
            let (link, server) = session.open().await?;
            session.epoch = session.start_on(&link).await?;
            session.settle_in(&link, server).await.map(|()| link)
        });
        link.await.map(|link| (session, link))
    }

    /// Replaces `old`, and says what survived.
    pub(crate) async fn reconnect(&mut self, old: &Link) -> Result<(Link, Reconnection)> {
        within(LONGEST_ATTEMPT, &Arc::clone(&self.endpoint.name), async {
            let (link, server) = self.open().await?;
            let run_id = std::mem::replace(&mut self.ended_in, server.run_id.clone());
            if self.ended.is_some() && (run_id.is_none() || run_id != server.run_id) {
                self.ended = Some(Reconnection::StateLost);
            }
            if self.ended.is_none() {
                self.ended = self.resume_on(&link, &server, old).await?;
            }
            if self.ended.is_some() {
                end(&link, false).await?;
                let epoch = self.start_on(&link).await?;
                if std::mem::replace(&mut self.epoch, epoch) != self.epoch {
                    self.ended = Some(Reconnection::StateLost);
                }
            }
            self.settle_in(&link, server).await?;
            Ok((link, self.ended.take().unwrap_or(Reconnection::Resumed)))
        })
        .await
    }

    pub(crate) async fn close(&self, link: &Link) -> Result<()> {
        let limit = self.timing.timeout.max(SHORTEST_ATTEMPT);
        within(limit, &link.endpoint, end(link, true)).await
    }

    async fn open(&mut self) -> Result<(Link, Server)> {
        self.caller.connection += 1;
        // Half, so that a publish fails with its cause before the bus gives it up.
        Link::open(&mut self.endpoint, self.caller.clone(), self.timing.timeout / 2).await
    }

    /// Returns the epoch.
    async fn start_on(&self, link: &Link) -> Result<String> {
        let call = self.timing.tell(link.call(&script::BEGIN_SESSION));
        call.arg(random_id()).run().await
    }

    /// Returns why that is impossible, if it is.
    async fn resume_on(
        &self,
        link: &Link,
        server: &Server,
        old: &Link,
    ) -> Result<Option<Reconnection>> {
        let call = self.timing.tell(link.call(&script::RESUME_SESSION));
        let found: String = call.arg(&self.epoch).arg(old.steps()).arg(old.number()).run().await?;
        let never_restarted = server.run_id.is_some() && server.run_id == self.server.run_id;
        Ok(match found.as_str() {
            "resumed" => None,
            "lapsed" => Some(Reconnection::Lapsed),
            "forgotten" if never_restarted => Some(Reconnection::Lapsed),
            _ => Some(Reconnection::StateLost),
        })
    }

    async fn settle_in(&mut self, link: &Link, server: Server) -> Result<()> {
        let endpoint = &*link.endpoint;
        let listening = link.listen().await?;
        let is_news = std::mem::replace(&mut self.timing.listening, listening) != listening;
        if is_news && listening == Listening::Forbidden {
            tracing::warn!(
                endpoint,
                "this Redis user may not subscribe, so consumers poll; grant it &dotroute:*"
            );
        }
        if server.memory_policy != self.server.memory_policy
            && let Some(policy) = server.memory_policy.as_deref().filter(|&it| it != "noeviction")
        {
            tracing::warn!(
                endpoint,
                "Redis has the maxmemory-policy {policy}, so when it is full it can evict queues \
                 and lose messages; set it to noeviction"
            );
        }
        self.server = server;
        // So that a new client never sees what lapsed sessions left.
        beat(link, self.timing).await.map(drop)
    }

    /// Sends heartbeats over `link` until it fails or its server is deposed, and returns the cause.
    pub(crate) fn keep_alive(&self, link: Arc<Link>) -> impl Future<Output = Error> + use<> {
        let (timing, deposed) = (self.timing, self.endpoint.deposed());
        async move {
            let Err(cause) = tokio::select! {
                failed = keep_beating(&link, timing) => failed,
                failed = keep_pinging(&link, timing) => failed,
                cause = deposed => Err(cause),
            };
            cause
        }
    }
}

async fn keep_beating(link: &Link, mut timing: Timing) -> Result<Infallible> {
    let endpoint = &link.endpoint;
    loop {
        sleep(within(timing.silence(), endpoint, beat(link, timing)).await?).await;
        if timing.listening == Listening::NotYet {
            timing.listening = within(timing.silence(), endpoint, link.listen()).await?;
        }
    }
}

/// The bulk connection can go silent by itself, but may also be busy with large messages.
async fn keep_pinging(link: &Link, timing: Timing) -> Result<Infallible> {
    loop {
        sleep(LONGEST_BEAT).await;
        link.ping(timing.silence().max(timing.timeout / 2)).await?;
    }
}

/// Returns how long to wait for the next: less if another session may lapse sooner.
async fn beat(link: &Link, timing: Timing) -> Result<Duration> {
    let call = timing.tell(link.call(&script::HEARTBEAT)).on_control();
    let (next_lapse, woken): (u64, Vec<u64>) = call.run().await?;
    woken.into_iter().for_each(|consumer| link.signals.ring(consumer));
    Ok(timing.beat().min(Duration::from_millis(next_lapse)))
}

async fn end(link: &Link, for_good: bool) -> Result<()> {
    while !link.call(&script::END_SESSION).arg(for_good).run_regardless().await? {}
    Ok(())
}
