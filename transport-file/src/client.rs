//! `Transport` for an exchange in a directory.

use std::{path::PathBuf, task::Poll};

use dotroute_core::{
    Error, ErrorKind, QueueSpec, Result,
    internal::{Broker, Progress},
    transport::{
        Address, Answer, Batch, Capabilities, Command, Consumer, ConsumerSpec, Declaration, Query,
        Reconnection, Routing, Settings, Transport, async_trait,
    },
};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::task::spawn_blocking;

use crate::{
    consumer::FileConsumer,
    registry::StoreUse,
    shared::{Session, closed},
};

/// One client of an exchange in this process, whose named queues are kept in a directory.
#[derive(Debug)]
pub struct FileTransport {
    settings: Settings,
    /// The same with a random id for a name, by which the store remembers its last batches.
    identity: Settings,
    /// `None` once it is closed.
    open: Mutex<Option<(Session, StoreUse)>>,
}

impl FileTransport {
    /// Opens the directory of `file:///absolute/path` or `file://relative/path`, and makes it if it
    /// is missing. Besides the options of every URL it takes `sync`: see [`SyncMode`](crate::SyncMode).
    ///
    /// The clients of this process share a directory. No other process can open it until the last of
    /// them is closed or dropped.
    pub async fn connect(url: &str) -> Result<Self> {
        let address = Address::parse(url, &["sync"])?;
        let (path, settings) = (directory_of(&address)?, address.settings().clone());
        let sync = address.option("sync").map(str::parse).transpose()?.unwrap_or_default();
        let store = blocking(move || StoreUse::begin(&path, sync)).await??;
        let identity = settings.clone().with("client", &uuid::Uuid::new_v4().to_string())?;
        let session = Session::open(&store.shared, identity.clone())?;
        Ok(Self { settings, identity, open: Mutex::new(Some((session, store))) })
    }

    fn session(&self) -> Result<Session> {
        self.open.lock().as_ref().map(|(session, _)| session.clone()).ok_or_else(closed)
    }

    /// Ends the session, unless that is done. Returns it with the commit that has its end.
    fn leave(&self) -> Option<(Session, StoreUse, Result<u64>)> {
        let (session, store) = self.open.lock().take()?;
        let ended = session.begin(|state, now, me| state.broker.end_session(now, me));
        Some((session, store, ended.map(|((), commit)| commit)))
    }
}

fn directory_of(address: &Address) -> Result<PathBuf> {
    let path = percent_decode_str(address.location()).decode_utf8();
    let mistake = match path {
        _ if address.scheme() != "file" => "this is not a file URL",
        Err(_) => "the URL's path is not UTF-8",
        Ok(path) if path.is_empty() => "the URL names no directory",
        Ok(path) if path.split('/').next() == Some("~") => "only a shell knows what `~` means",
        Ok(path) => return Ok(PathBuf::from(&*path)),
    };
    let message = format!("{mistake}; write file:///absolute/path or file://relative/path");
    Err(Error::new(ErrorKind::InvalidInput, message))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.map_err(|cause| {
        Error::new(ErrorKind::Closed, format!("work on the store was interrupted: {cause}"))
    })
}

impl Drop for FileTransport {
    fn drop(&mut self) {
        self.abandon();
    }
}

#[async_trait]
impl Transport for FileTransport {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::all()
    }

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        let declare = |broker: &mut Broker, now, me| {
            broker.advance(now, me);
            broker.declare(me, declaration)
        };
        self.session()?.call(declare).await
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        let routings =
            self.session()?.call(|broker, now, me| broker.publish(now, me, batch.into())).await?;
        Ok(routings.to_vec(batch.messages.len()))
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(FileConsumer::attach(self.session()?, spec).await?))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        self.session()?.call(|broker, now, me| broker.inspect(now, me, query)).await
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        let (session, mut progress) = (self.session()?, Progress::default());
        loop {
            let step =
                session.call(|broker, now, me| broker.manage(now, me, command, &mut progress));
            if let Poll::Ready(count) = step.await? {
                return Ok(count);
            }
        }
    }

    async fn disconnected(&self) -> Error {
        match self.session() {
            Ok(session) => session.lost().await,
            Err(_) => std::future::pending().await,
        }
    }

    async fn reconnect(&self) -> Result<Reconnection> {
        let old = self.session()?;
        let new = Session::open(&old.shared, self.identity.clone())?;
        let found = if new.is(&old) { Reconnection::Resumed } else { Reconnection::Lapsed };
        self.open.lock().as_mut().ok_or_else(closed)?.0 = new;
        Ok(found)
    }

    async fn close(&self) -> Result<()> {
        let Some((session, store, commit)) = self.leave() else { return Ok(()) };
        let ended = async { session.committed(commit?).await }.await;
        blocking(|| drop(store)).await.and(ended)
    }

    fn abandon(&self) {
        if let Some((_, _, Err(cause))) = self.leave() {
            tracing::debug!(%cause, "the session had ended already");
        }
    }
}
