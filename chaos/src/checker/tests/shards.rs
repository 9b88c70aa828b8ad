//! An exchange with shards.

use dotroute_core::internal::shard_of;

use super::*;

#[test]
fn lost_state_excuses_only_the_queues_of_its_shard() {
    let own = shard_of(&Queue::Shared.to_string().parse().unwrap(), Setup::Shards.shards());
    let lost_on = |shard| {
        let (mut run, since) = (Run::planned(Setup::Shards, false), sent(VICTIM));
        let on_shard = |record| Record::OnShard(shard, Box::new(record));
        run.lose(Queue::Shared, VICTIM)
            .add(
                since + 10,
                SUPERVISOR,
                on_shard(Record::StateLoss { kind: StateLoss::Failover, since }),
            )
            .add(since + 20, PUBLISHER, on_shard(Record::Event(BusEvent::StateLost)))
            .violations()
    };
    assert_eq!((lost_on(own), lost_on((own + 1) % 6)), (vec![], vec![Violation::Loss]));
}
