//! The task that checks the bindings of a sharded exchange, for the publishes that wait for that.

use std::sync::Arc;

use futures::future::OptionFuture;

use super::shared::SharedPublisher;
use crate::{
    bus::connection::{Timer, now},
    connection::Status,
    publisher::CheckStep,
    transport::shards::ShardedExchange,
};

/// Runs until the bus is closed.
pub(in crate::bus) async fn check(
    publisher: Arc<SharedPublisher>,
    exchange: Arc<dyn ShardedExchange>,
) {
    let checks = async {
        let mut call = None;
        let mut timer = Timer::default();
        loop {
            tokio::task::coop::consume_budget().await;
            let step = publisher.update(|machine| machine.next_check(now()));
            publisher.progress.notify_waiters();
            let CheckStep::Wait(deadline) = step else {
                call = Some(exchange.binding_changes());
                continue;
            };
            tokio::select! {
                biased;
                Some(answer) = OptionFuture::from(call.as_mut()) => {
                    call = None;
                    publisher.update(|machine| machine.checked(now(), answer));
                }
                () = publisher.wake_checks.notified() => {}
                () = timer.until(deadline) => {}
            }
        }
    };
    tokio::select! {
        biased;
        _ = publisher.connection.wait_for(Status::is_closed) => {}
        () = checks => {}
    }
}
