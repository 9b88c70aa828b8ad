//! The virtual hosts of a gateway, each opened when a client first asks for it.

use std::{collections::BTreeMap, sync::Arc};

use dotroute_core::{Bus, ContentType, Event, Events};
use futures::{StreamExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{host::VirtualHost, housekeeping};
use crate::{
    exception::{Code, Result},
    limits,
};

const DEFAULT: &str = "/";

/// Connects to the exchange with this name.
pub(crate) type Connect =
    Box<dyn Fn(String) -> BoxFuture<'static, dotroute_core::Result<Bus>> + Send + Sync>;

pub(crate) struct VirtualHosts {
    connect: Option<Connect>,
    default_type: ContentType,
    open: Mutex<BTreeMap<String, Arc<VirtualHost>>>,
    opening: tokio::sync::Mutex<()>,
    tasks: Mutex<JoinSet<()>>,
}

impl VirtualHosts {
    pub(crate) fn new(default: Bus, connect: Option<Connect>, default_type: ContentType) -> Self {
        let (open, opening, tasks) = Default::default();
        let hosts = Self { connect, default_type, open, opening, tasks };
        hosts.add(DEFAULT, default);
        hosts
    }

    fn add(&self, name: &str, bus: Bus) -> Arc<VirtualHost> {
        let events = bus.events();
        let host = Arc::new(VirtualHost::new(bus, self.default_type.clone()));
        let mut tasks = self.tasks.lock();
        tasks.spawn(follow(Arc::clone(&host), events));
        tasks.spawn(housekeeping::run(Arc::clone(&host)));
        self.open.lock().insert(name.to_owned(), Arc::clone(&host));
        host
    }

    pub(super) async fn open(&self, name: &str) -> Result<Arc<VirtualHost>> {
        // That is what some clients make of a URL that ends in a slash.
        let name = if name.is_empty() { DEFAULT } else { name };
        let find = || self.open.lock().get(name).cloned();
        if let Some(host) = find() {
            return Ok(host);
        }
        let refusal =
            |cause: &str| Code::NotAllowed.because(format!("vhost {name} not found: {cause}"));
        let connect = self.connect.as_ref().ok_or_else(|| refusal("this gateway serves only /"))?;
        let _opening = self.opening.lock().await;
        if let Some(host) = find() {
            return Ok(host);
        }
        if self.open.lock().len() >= limits::VIRTUAL_HOSTS {
            return Err(refusal(&format!("a gateway serves up to {}", limits::VIRTUAL_HOSTS)));
        }
        let bus = connect(name.to_owned()).await.map_err(|error| refusal(&error.to_string()))?;
        Ok(self.add(name, bus))
    }

    /// Stops their tasks, and returns the buses that were opened here.
    pub(crate) fn close(&self) -> Vec<Bus> {
        self.tasks.lock().abort_all();
        let open = std::mem::take(&mut *self.open.lock());
        open.into_iter()
            .filter(|(name, _)| name != DEFAULT)
            .map(|(_, host)| host.bus.clone())
            .collect()
    }
}

/// Clients recover from a closed connection as they do from a restart of RabbitMQ.
async fn follow(host: Arc<VirtualHost>, mut events: Events) {
    let interrupt = |cause: &str| {
        host.interruptions.send_replace(Some(Code::ConnectionForced.because(cause)));
    };
    while let Some(event) = events.next().await {
        match event {
            Event::Lapsed { .. } => {
                interrupt("the gateway's session with its backend has lapsed; connect again")
            }
            Event::StateLost { .. } => {
                host.exchanges.forget_all();
                interrupt("the backend has lost its state; connect and declare again");
            }
            Event::DeadLetter { .. } => host.expect_dead_letters(),
            _ => {}
        }
    }
    interrupt("the gateway's bus was shut down");
}
