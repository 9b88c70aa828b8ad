//! An exchange with shards, one of whose masters goes down.

mod redis {
    use dotroute::metrics::Metrics;
    use dotroute_testkit::{RedisCluster, eventually};
    use serde_json::json;

    use crate::site::Site;

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs a Redis server; `cargo xtask integration redis` runs it"]
    async fn commands_and_metrics_say_where_a_queue_is_and_which_shard_is_down() {
        let durable = ["--appendonly", "yes", "--appendfsync", "always"];
        let mut cluster = RedisCluster::without_replicas(3, &durable, &mut Ok).unwrap();
        let site = Site::of(cluster.url("shards=3&timeout=2s"), ());
        // On the shards 0 and 1.
        let (lost, kept) = ("payments", "ledger");
        for queue in [lost, kept] {
            site.ok(&format!("declare {queue} order.* {queue}")).await;
        }
        site.ok("publish order.paid 1").await;
        site.ok("publish order.due 2 --id later --delay 1h").await;
        site.ok("cancel later").await.prints("2 scheduled messages");
        site.ok("route order.paid").await.prints("SHARD");
        let routes = site.ok("route order.paid --json").await.object();
        let shard_of =
            |name| routes["queues"].as_array().unwrap().iter().find(|it| it["name"] == name);
        assert_eq!([lost, kept].map(|name| shard_of(name).unwrap()["shard"].clone()), [0, 1]);
        assert_eq!(site.queue(kept).await["shard"], 1);

        let metrics = Metrics::new(site.bus().await);
        let shows = async |line: &str| {
            let has = async || Ok(metrics.render().await.lines().any(|it| it == line));
            eventually(line, has).await.unwrap();
        };
        shows(&format!("dotroute_queue_shard{{queue=\"{kept}\"}} 1")).await;
        let slot = site.ok("stats --json").await.object()["shards"][0]["slot"].as_u64().unwrap();
        let master = cluster.master_of(slot as u16).unwrap();
        cluster.nodes[master].process().kill().unwrap();

        shows("dotroute_shard_up{shard=\"0\"} 0").await;
        shows("dotroute_shard_up{shard=\"1\"} 1").await;
        site.ok("stats").await.prints("Shard 0 is down").prints("counted on shard 0").prints(kept);
        site.ok("route order.paid").await.prints("0 (down)");
        site.ok("route paymetns").await.prints("are left out");
        assert_eq!(site.ok("route order.paid --json").await.object()["shards_down"], json!([0]));
        let stats = site.ok("stats --json").await.object();
        assert_eq!(stats["troubles"][0]["kind"], json!("shard_down"));
        assert!(stats["shards"][0]["down"].is_string() && stats["shards"][1]["down"].is_null());
        assert_eq!(site.waiting(kept).await, [1]);
        site.ok(&format!("publish {kept} 3")).await;
        site.run("publish order.paid 4")
            .await
            .says(&format!("on shard 0, for the queue \"{lost}\""));
        site.run(&format!("purge {lost} --yes")).await.says("shard 0 is down");

        cluster.nodes[master].restart().unwrap();
        shows(&format!("dotroute_queue_enqueued_total{{queue=\"{lost}\"}} 2")).await;
        shows("dotroute_published_total 2").await;
    }
}
