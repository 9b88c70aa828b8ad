//! `dotroute route`

use anyhow::Result;
use dotroute::{
    Bus, Role, Stats, Topic,
    diagnosis::{NearMiss, near_misses},
};
use serde_json::json;

use crate::{
    format::{
        table::{Table, or_blank},
        text::{listed, printable},
    },
    output::Output,
};

/// Show where a publish would go, or why it would go nowhere
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute route order.created.eu.de

It publishes nothing.")]
pub(crate) struct Route {
    /// Words between dots
    topic: Topic,
}

impl Route {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let topic = self.topic;
        let routes = bus.route(&topic).await?;
        let routed = routes.iter().any(|route| route.role == Role::Bound);
        let needs_stats = !routed || routes.iter().any(|route| route.shard.is_some());
        let stats = if needs_stats { bus.stats().await? } else { Stats::default() };
        let nearest = if routed { Vec::new() } else { near_misses(&topic, &stats) };
        let shards = stats.shards.iter().enumerate();
        let down = Vec::from_iter(shards.filter_map(|(n, shard)| shard.down.as_ref().map(|_| n)));
        if out.is_json() {
            let queues = routes.iter().map(|route| {
                let dotroute::Route { queue, bindings, role, shard, .. } = route;
                json!({ "name": queue, "bindings": bindings, "role": role, "shard": shard })
            });
            return out.object(&json!({
                "topic": topic,
                "routed": routed,
                "queues": Vec::from_iter(queues),
                "nearest": Vec::from_iter(nearest.iter().map(miss_as_json)),
                "shards_down": down,
            }));
        }

        if !routed {
            out.line(format_args!("No queue is bound for \"{}\".", printable(topic.as_str())));
        }
        let mut reached = Table::new(&["QUEUE", ">SHARD", "BECAUSE"]);
        for route in &routes {
            let because = match route.role {
                Role::Catcher => "it catches unrouted messages".to_owned(),
                Role::Observer => format!("{} (it only observes)", listed(&route.bindings)),
                _ => listed(&route.bindings),
            };
            let shard = match route.shard {
                Some(shard) if down.contains(&shard) => format!("{shard} (down)"),
                shard => or_blank(shard),
            };
            reached.row(&[&route.queue, &shard, &because]);
        }
        out.section(&reached.render());
        let mut missed = Table::new(&["NEAREST PATTERN", "OF", "FAILS BECAUSE"]);
        for miss in &nearest {
            missed.row(&[miss.pattern(), &listed(miss.queues()), miss]);
        }
        out.section(&missed.render());
        if !routed && !down.is_empty() {
            out.line("Patterns on a shard that is down are left out; see `dotroute stats`.");
        }
        Ok(())
    }
}

fn miss_as_json(miss: &NearMiss) -> serde_json::Value {
    json!({
        "pattern": miss.pattern(),
        "queues": miss.queues(),
        // From 1, as in the reason.
        "word": miss.word() + 1,
        "reason": miss.to_string(),
    })
}
