//! What a backend does for clients that restore their queues. Without that capability, the bus never asks.

use futures::future::try_join_all;

use super::world::*;
use crate::{
    ErrorKind, Result,
    transport::{Answer, Capability, Command, Query},
};

pub(super) async fn a_client_that_restores_its_queues_holds_publishes(world: &World) -> Result<()> {
    let (patient, hasty) = (world.bus().await?, world.bus_with("timeout=1s").await?);
    let restorer = world.transports().await?;
    let hold = async |on| {
        let command = Command::Restoring(on);
        try_join_all(restorer.iter().map(|shard| shard.manage(&command))).await
    };
    if restorer[0].capabilities().contains(Capability::Restoring) {
        hold(true).await?;
        let error =
            refusal(hasty.publish("a", &0).await, ErrorKind::Timeout, "restore their queues");
        assert!(!error.may_be_stored());
        let restore = async {
            patient.queue("q").bind("a").declare().await?;
            hold(false).await
        };
        let (receipt, _) = futures::try_join!(patient.publish("a", &1), restore)?;
        assert_eq!((receipt.queues(), waiting(&patient, "q").await?), (1, vec![1]));
        hold(true).await?;
    }
    try_join_all(restorer.iter().map(|shard| shard.close())).await?;
    assert_eq!(patient.publish("b", &2).await?.queues(), 0);
    Ok(())
}

pub(super) async fn specs_say_what_queues_are_now(world: &World) -> Result<()> {
    let (bus, transport) = (world.bus().await?, world.transport().await?);
    bus.queue("q").bind("a").bind("b").declare().await?;
    assert!(bus.unbind("q", "a").await?);
    if transport.capabilities().contains(Capability::Restoring) {
        let answer = transport.inspect(&Query::Specs(vec!["none".parse()?, "q".parse()?])).await?;
        let expected = [None, Some(queue_stats(&bus, "q").await?.spec)];
        assert!(matches!(&answer, Answer::Specs(specs) if *specs == expected), "{answer:?}");
    }
    transport.close().await
}
