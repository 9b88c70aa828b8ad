//! Handlers as tower's services, and services as handlers.

use std::{
    error::Error,
    fmt,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tower_layer::Layer;
use tower_service::Service;

use super::QueueBuilder;
use crate::{HandlerError, Message, handler_error::Carried};

type Handling<R> = BoxFuture<'static, Result<R, HandlerError>>;

/// A handler as the service that a layer wraps. Marks such as [`permanent`](crate::permanent) survive in
/// its error.
pub struct HandlerService<I = Message, R = ()>(Arc<dyn Fn(I) -> Handling<R> + Send + Sync>);

impl<I, R: 'static> Service<I> for HandlerService<I, R> {
    type Response = R;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<R, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, input: I) -> Self::Future {
        self.0(input).map_err(|error| Carried(error).into()).boxed()
    }
}

impl<I, R> Clone for HandlerService<I, R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<I, R> fmt::Debug for HandlerService<I, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandlerService").finish_non_exhaustive()
    }
}

/// Makes a handler of a service, for `handle`, `on`, `handle_batch` or `reply`. Each message waits until
/// the service is ready. It is never cloned, so a limit in it holds for all.
pub fn service<I, S>(service: S) -> impl Fn(I) -> Handling<S::Response> + Send + Sync
where
    I: Send + 'static,
    S: Service<I> + Send + 'static,
    S::Error: Into<HandlerError>,
    S::Future: Send,
{
    let shared = Arc::new(tokio::sync::Mutex::new(service));
    move |input| {
        let shared = Arc::clone(&shared);
        Box::pin(async move {
            let mut service = shared.lock().await;
            poll_fn(|cx| service.poll_ready(cx).map_err(Into::into)).await?;
            let handling = service.call(input);
            drop(service);
            handling.await.map_err(Into::into)
        })
    }
}

/// Puts a layer around one handler.
pub fn layered<L, I, R, F, H>(
    layer: L,
    handler: H,
) -> impl Fn(I) -> Handling<R> + Send + Sync + use<L, I, R, F, H>
where
    L: Layer<HandlerService<I, R>>,
    L::Service: Service<I, Response = R, Error: Into<HandlerError>, Future: Send> + Send + 'static,
    H: Fn(I) -> F + Send + Sync + 'static,
    F: Future<Output = Result<R, HandlerError>> + Send + 'static,
    I: Send + 'static,
{
    service(layer.layer(HandlerService(Arc::new(move |input| handler(input).boxed()))))
}

/// Middleware.
impl QueueBuilder {
    /// Puts a layer around all its handlers together, and around the layers before it. The layer sees
    /// each attempt, before the payload is decoded. For one handler alone, see [`layered`].
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<HandlerService> + Send + 'static,
        L::Service: Service<Message, Response = (), Error: Into<HandlerError>, Future: Send>
            + Send
            + 'static,
    {
        // A builder is `Sync`, which a layer need not be.
        let layer = Mutex::new(layer);
        self.layers.push(Box::new(move |inner| Box::new(layered(layer.into_inner(), inner))));
        self
    }
}
