//! The script routes a stale plan again, and must come to what core's router does.

use anyhow::Result;
use dotroute_redis::{
    QueueSpec,
    exchange::Exchange,
    transport::{Answer, Batch, Command, Declaration, Publication, Query, Timestamp, Transport},
};
use fastrand::Rng;

use crate::site::{Site, message};

fn text(rng: &mut Rng, words: &[&str]) -> String {
    Vec::from_iter((0..rng.usize(..5)).map(|_| words[rng.usize(..words.len())])).join(".")
}

fn depths(answer: Answer) -> Vec<(String, u64)> {
    let Answer::Stats(stats) = answer else { panic!("no stats") };
    stats.queues.iter().map(|queue| (queue.name.to_string(), queue.ready)).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_stale_plan_reaches_exactly_the_queues_that_are_bound_now() -> Result<()> {
    let site = Site::start(&[])?;
    let (operator, publisher) = (site.transport("").await?, site.transport("").await?);
    let (mut model, mut rng, now) = (Exchange::default(), Rng::with_seed(12), Timestamp::now());
    for sequence in 1..=400 {
        for _ in 0..rng.usize(1..4) {
            let queue = rng.u8(..6).to_string().parse()?;
            if rng.u8(..5) == 0 {
                let delete = Command::Delete(queue);
                assert_eq!(operator.manage(&delete).await.ok(), model.manage(now, &delete).ok());
                continue;
            }
            let mut declaration = Declaration::new(queue, QueueSpec::default());
            let spec = &mut declaration.spec;
            (spec.observer, spec.catch_unrouted) = (Some(rng.u8(..4) == 0), Some(rng.u8(..4) == 0));
            for _ in 0..rng.usize(..3) {
                spec.bindings.insert(text(&mut rng, &["a", "b", "", "*", "#", "#"]).parse()?);
            }
            declaration.exact = true;
            assert_eq!(operator.declare(&declaration).await?, model.declare(1, &declaration)?);
        }
        let mut batch = Batch::default();
        batch.sequence = sequence;
        for id in 0..20 {
            let queue = (rng.u8(..10) == 0).then(|| rng.u8(..6).to_string().parse()).transpose()?;
            let message = message(id, &text(&mut rng, &["a", "b", "", "#"]), 1)?;
            batch.messages.extend(vec![Publication::new(message, queue); rng.usize(1..3)]);
        }
        assert_eq!(publisher.publish(&batch).await?, model.publish(now, &batch), "{batch:?}");
        let found = operator.inspect(&Query::Stats).await?;
        assert_eq!(depths(found), depths(model.inspect(now, &Query::Stats)?), "{batch:?}");
    }
    Ok(())
}
