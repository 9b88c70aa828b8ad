//! `dotroute route`

use anyhow::Result;
use dotroute::{
    Bus, Role, Topic,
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
        let nearest = if routed { Vec::new() } else { near_misses(&topic, &bus.stats().await?) };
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
            reached.row(&[&route.queue, &or_blank(route.shard), &because]);
        }
        out.section(&reached.render());
        let mut missed = Table::new(&["NEAREST PATTERN", "OF", "FAILS BECAUSE"]);
        for miss in &nearest {
            missed.row(&[miss.pattern(), &listed(miss.queues()), miss]);
        }
        out.section(&missed.render());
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
