//! A handler whose types are erased, so that it can stand beside others or inside a layer.

use std::future::ready;

use futures::{FutureExt, future::BoxFuture};

use crate::{FromPayload, HandlerResult, Message};

/// A handler that decodes its message itself.
pub(super) type AnyHandler =
    Box<dyn Fn(Message) -> BoxFuture<'static, HandlerResult> + Send + Sync>;
/// Puts a layer around one.
pub(super) type Wrapper = Box<dyn FnOnce(AnyHandler) -> AnyHandler + Send + Sync>;

pub(super) fn erase<T, F, H>(handler: H) -> AnyHandler
where
    H: Fn(Message<T>) -> F + Send + Sync + 'static,
    F: Future<Output = HandlerResult> + Send + 'static,
    T: FromPayload,
{
    Box::new(move |message| match message.reopen() {
        Ok(message) => handler(message).boxed(),
        Err(error) => ready(Err(error)).boxed(),
    })
}
