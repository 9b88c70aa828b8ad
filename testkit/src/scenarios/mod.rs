//! What a network transport must do when connections, clients and servers fail.
//!
//! Every scenario counts duplicates as well as losses, and none knows which transport it runs on.
//! [`fault_scenarios!`](crate::fault_scenarios) makes a test of each.

mod busy;
mod call_log;
mod client;
mod dying;
mod lapsing;
mod publishing;
mod reconnecting;
mod remote;
mod restarting;
mod slow;
mod stage;
mod workload;

pub use busy::*;
pub use dying::*;
pub use lapsing::*;
pub use publishing::*;
pub use reconnecting::*;
pub use restarting::*;
pub use slow::*;
pub use stage::{Stage, run};

/// Defines one test per [scenario](crate::scenarios), in the module where it stands.
///
/// - Attributes in front, such as `#[ignore = "…"]`, go on every test.
/// - `server` is an expression that starts a [`Server`](crate::Server). It is evaluated once for
///   each test, within its runtime, and may use `.await` and `?`.
/// - `connect` is an `async fn(&str) -> Result<Bus>`.
///
/// The [crate's front page](crate) has an example.
#[macro_export]
macro_rules! fault_scenarios {
    ($(#[$attribute:meta])* server: $server:expr, connect: $connect:expr $(,)?) => {
        $crate::fault_scenarios! {
            @each [$(#[$attribute])*] $server, $connect;
            cut_connections_lose_and_repeat_nothing
            a_lost_reply_stores_no_second_copy
            a_lost_reply_stores_no_second_copy_across_a_lapse
            a_publish_that_never_left_says_it_was_not_stored
            a_publish_whose_reply_is_lost_says_it_may_be_stored
            timeouts_during_a_partition_tell_the_truth
            a_reconnect_keeps_deliveries_and_private_queues
            a_reconnect_recovers_deliveries_lost_on_the_way
            a_reconnect_keeps_the_single_active_turn
            a_reconnect_does_not_undo_an_unbind
            a_queue_deleted_during_an_outage_stays_deleted
            a_slow_link_is_made_again
            reconnecting_backs_off
            shutdown_keeps_its_deadline_without_a_server
            a_lapse_redelivers_and_ignores_late_outcomes
            a_lapse_restarts_private_queues_empty
            a_frozen_consumer_loses_its_messages_and_carries_on
            killed_consumers_leave_nothing_behind
            a_private_queue_goes_with_its_killed_owner
            single_active_order_survives_kills
            a_message_that_kills_consumers_is_dead_lettered_alone
            queues_return_after_an_empty_restart
            publishes_wait_for_other_clients_after_lost_state
            outcomes_from_before_a_restart_settle_nothing_after_it
            publishes_wait_for_a_client_that_is_still_restoring
            what_an_operator_removed_is_not_restored
            a_handler_that_blocks_its_runtime_keeps_its_session
            a_bus_whose_runtime_has_ended_says_so_and_leaves
            stopping_has_a_bound_without_a_server
            large_messages_cross_a_slow_link_both_ways
            churn_starves_no_distant_publisher
        }
    };
    (@each $attributes:tt $server:expr, $connect:expr; $($scenario:ident)*) => {
        $($crate::fault_scenarios!(@one $attributes $server, $connect, $scenario);)*
    };
    (@one [$($attribute:tt)*] $server:expr, $connect:expr, $scenario:ident) => {
        #[test]
        $($attribute)*
        fn $scenario() {
            $crate::scenarios::run(
                concat!(module_path!(), "::", stringify!($scenario)),
                async {
                    let server = $server;
                    Ok(server)
                },
                |url| Box::pin(async move { ($connect)(url.as_str()).await }),
                $crate::scenarios::$scenario,
            );
        }
    };
}
