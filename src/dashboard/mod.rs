//! A live, read-only page about an exchange: what needs a person, rates, routing and queues.
//!
//! It can have a port of its own:
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let bus = dotroute::connect("mem://").await?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:7471").await?;
//! dotroute::dashboard::Dashboard::new(bus).serve(listener).await?;
//! # Ok(()) }
//! ```
//!
//! Or it can be [mounted](Dashboard::router) in a program's own axum app.

mod assets;
mod host;
mod reasons;
mod snapshot;
mod trace;
mod watcher;

use std::{io, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::header::{self, HeaderName},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::net::TcpListener;
use watcher::Watcher;

use crate::{
    Bus,
    metrics::{self, Metrics},
};

/// The page runs only its own files, so markup that slipped into it could still do nothing.
const HEADERS: [(HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'self'; form-action 'none'; frame-ancestors 'self'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

/// The page at `/`, and the [metrics] at `/metrics`. The paths under `/page/` are the
/// page's own, and change with it.
///
/// It reads the exchange at most once a second however many look, and not at all while nobody does.
/// It shows the address, topics, names and the errors of dead letters, never a payload, and has no login.
#[derive(Clone, Debug)]
pub struct Dashboard {
    metrics: Metrics,
    watcher: Arc<Watcher>,
}

impl Dashboard {
    /// A dashboard for the exchange of `bus`.
    pub fn new(bus: Bus) -> Self {
        let metrics = Metrics::new(bus);
        let watcher = Arc::new(Watcher::new(Arc::clone(&metrics.sampler)));
        Self { metrics, watcher }
    }

    /// Serves on `listener` until the future is dropped.
    ///
    /// On a loopback address it answers only requests for `localhost` or a loopback address. That
    /// stops a web site from reading it by pointing a name of its own at this machine.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let mut app = self.router();
        if listener.local_addr()?.ip().to_canonical().is_loopback() {
            app = app.layer(middleware::from_fn(host::refuse_foreign));
        }
        axum::serve(listener, app).await
    }

    /// The routes, to mount under any path of an axum 0.8 app. Who may see them is up to that app:
    /// they check neither a login nor the `Host` header.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> dotroute::Result<()> {
    /// # let bus = dotroute::connect("mem://").await?;
    /// let dashboard = dotroute::dashboard::Dashboard::new(bus);
    /// let app: axum::Router = axum::Router::new().nest_service("/ops/bus", dashboard.router());
    /// # Ok(()) }
    /// ```
    pub fn router(&self) -> Router {
        let live = Router::new()
            .route("/page/picture", get(watcher::snapshot))
            .route("/page/reason", get(watcher::reason))
            .route("/page/trace", get(trace::trace))
            .with_state(Arc::clone(&self.watcher));
        let scrape = Router::new().route("/metrics", get(scrape)).with_state(self.metrics.clone());
        let add_headers = |response: Response| async { (HEADERS, response) };
        assets::router()
            .merge(live)
            .merge(scrape)
            .route_layer(middleware::map_response(add_headers))
    }
}

async fn scrape(State(metrics): State<Metrics>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics.render().await)
}
