//! Which queues get a message.

use std::sync::{Arc, OnceLock};

use futures::future::try_join_all;

use super::world::*;
use crate::{Bus, ErrorKind, HandlerResult, Message, Result, Role, Subscription};

pub(super) async fn wildcards_match_whole_words(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let topics = ["a.b.c", "a.b.x.c", "a.c", "a", "ab", "a..c", "a*", "*", "", "A", "größe.注文"];
    let expected: [(&str, &[u32]); 7] = [
        ("a.*.c", &[0, 5]),
        ("a.#", &[0, 1, 2, 3, 5]),
        ("#.c", &[0, 1, 2, 5]),
        ("a*", &[6]),
        ("*", &[3, 4, 6, 7, 9]),
        ("", &[8]),
        ("größe.*", &[10]),
    ];
    let seen =
        try_join_all(expected.iter().map(|(pattern, _)| record(bus.subscribe(pattern)))).await?;
    for (number, topic) in (0_u32..).zip(topics) {
        bus.publish(topic, &number).await?;
    }
    bus.idle().await?;
    for ((pattern, expected), seen) in expected.iter().zip(seen) {
        assert_eq!(seen.all(), *expected, "pattern {pattern:?}");
    }
    Ok(())
}

/// A matcher that backtracks would not finish this within the life of the sun.
pub(super) async fn many_hashes_do_not_explode(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    bus.queue("q").bind(format!("{}b", "#.a.".repeat(20))).declare().await?;
    let topic = ["a"; 120].join(".");
    assert_eq!(bus.publish(&topic, &0).await?.queues(), 0);
    assert_eq!(bus.publish(format!("{topic}.b"), &1).await?.queues(), 1);
    assert_eq!(waiting(&bus, "q").await?, [1]);
    Ok(())
}

pub(super) async fn exchanges_are_isolated(world: &World) -> Result<()> {
    let (here, there) = (world.bus().await?, world.neighbour().await?);
    let (seen_here, seen_there) =
        (record(here.queue("q").bind("")).await?, record(there.queue("q").bind("")).await?);
    assert_eq!(here.publish("", &7).await?.queues(), 1);
    here.idle().await?;
    there.idle().await?;
    assert_eq!((seen_here.all(), seen_there.all()), (vec![7], vec![]));
    assert_eq!(there.stats().await?.published(), 0);
    Ok(())
}

pub(super) async fn overlapping_bindings_give_one_copy(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let seen = record(bus.subscribe("user.*").bind("#").bind("#.#").bind("user.*")).await?;
    assert_eq!(bus.publish("user.created", &1).await?.queues(), 1);
    bus.idle().await?;
    assert_eq!(seen.all(), [1]);
    Ok(())
}

pub(super) async fn a_subscription_counts_as_soon_as_it_returns(world: &World) -> Result<()> {
    let (subscriber, publisher) = (world.bus().await?, world.bus().await?);
    for round in 0..200_u32 {
        let mut stream = subscriber.subscribe("tick").stream::<u32>().await?;
        assert_eq!(publisher.publish("tick", &round).await?.queues(), 1, "round {round}");
        let delivery = next(&mut stream).await?;
        assert_eq!(*delivery.body(), round);
        delivery.ack();
        stream.subscription().unsubscribe().await?;
    }
    assert_eq!(publisher.publish("tick", &0).await?.queues(), 0);
    Ok(())
}

pub(super) async fn a_handler_may_publish_subscribe_and_unsubscribe(world: &World) -> Result<()> {
    type State = (Bus, Arc<OnceLock<Subscription>>, Seen<Seen<u32>>);
    async fn meddle((bus, own, spawned): State, message: Message<u32>) -> HandlerResult {
        if *message.body() == 0 {
            spawned.push(record(bus.subscribe("echo")).await?);
            bus.publish("echo", &99).await?;
            own.get().ok_or("no handle")?.unsubscribe().await?;
        }
        Ok(())
    }
    let bus = world.bus().await?;
    let sibling = record(bus.subscribe("work")).await?;
    for queue in [bus.subscribe("work"), bus.queue("named").bind("work")] {
        let (own, spawned) = (Arc::new(OnceLock::new()), Seen::new());
        let subscription =
            queue.handle_with((bus.clone(), Arc::clone(&own), spawned.clone()), meddle).await?;
        own.get_or_init(|| subscription.clone());
        publish(&bus, "work", 0..50).await?;
        patiently("the meddler to end", subscription.finished()).await?;
        bus.idle().await?;
        assert_eq!(spawned.all()[0].all(), [99]);
    }
    assert_eq!(sibling.all(), [numbers(0..50), numbers(0..50)].concat());
    assert_eq!(waiting(&bus, "named").await?, numbers(1..50));
    Ok(())
}

pub(super) async fn churn_in_bindings_costs_a_steady_queue_nothing(world: &World) -> Result<()> {
    let (bus, churner) = (world.bus().await?, world.bus().await?);
    let steady = record(bus.subscribe("a.*")).await?;
    let churn = async {
        for _ in 0..50 {
            let passing = record_gated(churner.subscribe("a.#")).await?;
            passing.gate.open();
            passing.subscription.unsubscribe().await?;
            passing.subscription.finished().await?;
            assert!(passing.seen.all().windows(2).all(|pair| pair[0] + 1 == pair[1]));
        }
        Ok(())
    };
    let publishing = async {
        for start in (0..2_000).step_by(20) {
            publish(&bus, "a.b", start..start + 20).await?;
        }
        bus.idle().await
    };
    tokio::try_join!(churn, publishing)?;
    assert_eq!(steady.all(), numbers(0..2_000));
    assert_eq!(bus.route("a.b").await?.len(), 1);
    Ok(())
}

pub(super) async fn unrouted_messages_are_counted_refused_or_caught(world: &World) -> Result<()> {
    let (bus, operator) = (world.bus().await?, world.bus().await?);
    operator.queue("orders").bind("order.#").declare().await?;
    let receipt = bus.publish("odrer.created", &0).await?;
    assert_eq!((receipt.queues(), receipt.caught()), (0, false));
    let error = refusal(
        bus.publish("odrer.created", &1).mandatory().await,
        ErrorKind::Unrouted,
        "odrer.created",
    );
    assert!(!error.may_be_stored());

    operator.queue("strays").catch_unrouted(true).declare().await?;
    let receipt = bus.publish("odrer.created", &2).mandatory().await?;
    assert_eq!((receipt.queues(), receipt.caught()), (0, true));
    let receipt = bus.publish("order.created", &3).mandatory().await?;
    assert_eq!((receipt.queues(), receipt.caught()), (1, false));

    assert_eq!(waiting(&bus, "strays").await?, [2]);
    let stats = bus.stats().await?;
    assert_eq!((stats.published(), stats.unrouted()), (4, 3));
    assert_eq!(stats.topic("odrer.created").map(|counts| counts.unrouted), Some(3));
    Ok(())
}

pub(super) async fn an_observer_hides_nothing_and_fails_no_publish(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let seen = record(bus.subscribe("#").observer(true)).await?;
    bus.queue("audit").bind("#").observer(true).capacity(3).declare().await?;
    assert_eq!(bus.publish("lost", &0).await?.queues(), 0);
    refusal(bus.publish("lost", &1).mandatory().await, ErrorKind::Unrouted, "lost");
    publish(&bus, "lost", 2..10).await?;
    bus.idle().await?;
    assert_eq!(seen.all(), numbers(0..10));
    assert_eq!(bus.stats().await?.unrouted(), 10);
    assert_eq!(waiting(&bus, "audit").await?, [7, 8, 9]);
    assert_eq!(queue_stats(&bus, "audit").await?.counters.dropped, 7);
    Ok(())
}

pub(super) async fn route_names_queues_and_bindings(world: &World) -> Result<()> {
    let (bus, operator) = (world.bus().await?, world.bus().await?);
    assert!(operator.route("order.created").await?.is_empty());
    bus.queue("b").bind("order.*").bind("#.created").bind("user.#").declare().await?;
    bus.queue("a").bind("#").observer(true).declare().await?;
    bus.queue("c").catch_unrouted(true).declare().await?;
    let routes = async |topic| -> Result<Vec<String>> {
        let routes = operator.route(topic).await?;
        Ok(routes.iter().map(|route| format!("{} {:?}", route.queue, route.bindings)).collect())
    };
    assert_eq!(routes("order.created").await?, [r##"a ["#"]"##, r##"b ["#.created", "order.*"]"##]);
    assert_eq!(routes("nothing").await?, [r##"a ["#"]"##, "c []"]);
    let roles: Vec<_> = operator.route("nothing").await?.iter().map(|route| route.role).collect();
    assert_eq!(roles, [Role::Observer, Role::Catcher]);
    assert_eq!(operator.route("user").await?[1].role, Role::Bound);
    assert_eq!(operator.stats().await?.published(), 0);
    Ok(())
}
