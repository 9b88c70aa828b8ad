//! The Sentinel set-up and the Cluster do what their operations say.

use anyhow::Result;
use dotroute_testkit::{RedisCluster, RedisSentinel, eventually};

#[tokio::test]
#[ignore = "needs a Redis server"]
async fn sentinels_replace_a_master_on_demand_and_when_it_dies() -> Result<()> {
    let mut setup = RedisSentinel::start(&[])?;
    assert_eq!(setup.master()?, 0);
    setup.nodes[0].call::<()>(&["SET", "key", "kept"])?;
    for node in &setup.nodes {
        eventually("the key to be copied", async || node.call(&["EXISTS", "key"])).await?;
    }

    let second = setup.fail_over()?;
    assert_ne!(second, 0);
    setup.settle()?;

    setup.nodes[second].process().kill()?;
    let third = setup.master()?;
    assert_ne!(third, second);
    setup.nodes[second].restart()?;
    setup.settle()?;
    assert_eq!(setup.nodes[second].call::<String>(&["GET", "key"])?, "kept");
    Ok(())
}

#[test]
#[ignore = "needs a Redis server"]
fn a_slot_keeps_its_keys_through_a_move_and_failovers() -> Result<()> {
    let mut cluster = RedisCluster::start(&[])?;
    let slot = cluster.slot_of("{tag}")?;
    let first = cluster.master_of(slot)?;
    cluster.nodes[first].call::<()>(&["MSET", "{tag}a", "1", "{tag}b", "2"])?;

    let second = (first + 1) % 3;
    let moving = cluster.begin_move(slot, second)?;
    assert_eq!(moving.move_keys(1)?, 1);
    assert!(cluster.nodes[first].call::<()>(&["MGET", "{tag}a", "{tag}b"]).is_err());
    moving.finish()?;
    assert_eq!(cluster.master_of(slot)?, second);

    let third = cluster.fail_over(slot)?;
    assert_eq!(third, cluster.partner_of(second));
    cluster.settle()?;

    cluster.nodes[third].process().kill()?;
    assert_eq!(cluster.master_of(slot)?, second);
    cluster.nodes[third].restart()?;
    cluster.settle()?;
    assert_eq!(cluster.nodes[second].call::<(u8, u8)>(&["MGET", "{tag}a", "{tag}b"])?, (1, 2));
    Ok(())
}
