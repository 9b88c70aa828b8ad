//! The one list of scenarios. One that is missing here is dead code, which the compiler reports.

/// Calls the macro `$then` with `$extra` and every scenario, by module.
#[doc(hidden)]
#[macro_export]
macro_rules! __conformance_scenarios {
    ($($then:ident)::+, $($extra:tt)*) => {
        $($then)::+! {
            $($extra)*
            routing: [
                wildcards_match_whole_words
                many_hashes_do_not_explode
                exchanges_are_isolated
                overlapping_bindings_give_one_copy
                a_subscription_counts_as_soon_as_it_returns
                a_handler_may_publish_subscribe_and_unsubscribe
                churn_in_bindings_costs_a_steady_queue_nothing
                unrouted_messages_are_counted_refused_or_caught
                an_observer_hides_nothing_and_fails_no_publish
                route_names_queues_and_bindings
            ]
            queues: [
                unsubscribing_unbinds_a_private_queue_and_drains_it
                a_dropped_handle_runs_on_and_a_dropped_stream_ends
                a_named_queue_outlives_its_consumers_and_clients
                declaring_adds_bindings_and_sets_stated_options
                racing_declarations_all_count
                removing_bindings_keeps_the_backlog
                any_text_can_name_a_queue
                deleting_a_queue_ends_its_subscriptions
                competing_consumers_get_each_message_once
                slow_jobs_are_not_hoarded
                a_single_active_queue_keeps_order_when_its_consumer_dies
                publishes_are_stored_in_the_order_that_they_returned
                a_long_handler_outlasts_the_liveness_limit
            ]
            overflow: [
                reject_fails_the_publish_and_names_the_queue
                drop_oldest_keeps_the_newest_and_counts_the_rest
                wait_loses_nothing_and_keeps_order
                publishes_in_flight_wait_their_turn
                a_publish_takes_its_place_at_its_first_poll
                a_waiting_publisher_holds_up_no_other
                wait_refuses_what_could_never_fit
                a_refusal_covers_the_rest_of_the_batch
                drop_oldest_spares_what_consumers_hold
                drop_oldest_makes_room_by_bytes
                a_full_catcher_does_not_hide_that_another_has_the_message
                deleting_a_queue_fails_the_publishes_that_wait_for_it
            ]
            workers: [
                a_bad_subscriber_harms_nobody
                concurrency_runs_exactly_so_many
                prefetch_is_strict
                fetching_pauses_at_the_byte_limit
                a_retry_keeps_its_place
                each_key_keeps_its_order_while_others_move_on
                a_stream_settles_each_message
                a_stream_can_be_read_in_batches
                a_decoder_that_panics_costs_one_message
                a_release_after_the_end_of_a_stream_holds_nothing_up
                idle_covers_retries_and_follow_on_publishes
            ]
            dead_letters: [
                garbage_is_a_dead_letter_at_once
                a_dead_letter_tells_the_whole_story
                a_redrive_reaches_its_own_queue_alone
                dead_letters_keep_their_ids
                a_redrive_stops_where_the_room_ends
                a_long_redrive_keeps_order_and_ends
                dead_letters_are_bounded
            ]
            contract: [
                a_message_that_kills_consumers_dies_alone
                only_the_holder_settles_and_only_once
                a_resumed_consumer_keeps_what_it_has_and_gets_what_it_missed
            ]
            batches: [
                batches_in_flight_are_stored_once_and_in_order
                a_batch_is_skipped_behind_one_that_must_wait
            ]
            restoring: [
                a_client_that_restores_its_queues_holds_publishes
                specs_say_what_queues_are_now
            ]
            sharing: [
                a_consumer_in_backoff_hands_back_what_it_prefetched
                a_consumer_that_always_fails_leaves_the_backlog_to_others
                a_reader_that_drops_each_delivery_is_slowed_and_counted
                a_reader_that_panics_uses_up_a_delivery
            ]
            time: [
                a_delayed_message_wakes_a_waiting_consumer_and_is_never_early
                due_messages_join_the_tail_by_time_and_then_in_stored_order
                a_scheduled_message_is_routed_at_once_and_looks_neither_due_nor_old
                scheduled_messages_count_towards_the_bounds_and_are_not_dropped
                cancel_purge_and_delete_take_scheduled_copies
                a_copy_is_either_cancelled_or_delivered
                nonsense_about_time_is_refused_and_stores_nothing
                a_stored_retry_holds_no_prefetch_and_says_why_it_waits
                a_ladder_keeps_its_attempts_through_restarts
                a_handler_names_its_pause_or_snoozes
                what_is_put_off_gives_up_its_place_unless_order_is_promised
                a_deferred_message_leaves_its_consumer_and_keeps_its_deliveries
                an_expired_message_frees_its_room_without_a_consumer
                no_handler_starts_on_a_prefetched_message_that_has_expired
                a_ttl_runs_from_when_a_message_was_first_due
                a_redrive_starts_the_ttl_again
                a_duplicate_is_skipped_and_counted_until_its_window_ends
                publishing_again_fills_only_the_gaps
                an_id_is_kept_while_it_is_scheduled_and_freed_with_its_copy
                each_tick_is_stored_once_while_replicas_come_and_go
                another_schedule_replaces_the_pending_tick
                a_tick_reaches_a_queue_that_was_bound_meanwhile
            ]
            fleet: [
                each_key_keeps_its_order_as_consumers_come_and_go
                a_partition_moves_only_once_nothing_of_it_is_held
                a_stuck_key_holds_up_only_its_partition
                a_stuck_key_leaves_room_for_partitions_that_its_consumer_gains
                a_deferred_batch_keeps_its_order
                stats_name_the_stalled_and_the_largest_partition
                a_stream_fills_a_batch_from_one_busy_partition
                on_a_stream_only_its_key_waits_for_a_deferred_message
                a_message_has_one_partition_however_it_comes_in
                partitions_share_bounds_order_and_expiry
                lanes_change_only_on_an_empty_queue_and_consumers_follow
                nonsense_about_lanes_is_refused_and_stores_nothing
                the_highest_priority_goes_first_and_each_in_order
                an_urgent_message_waits_only_for_what_is_prefetched
                drop_oldest_drops_from_the_lowest_priority
                a_rate_limits_all_consumers_together
                a_rate_can_be_raised_and_taken_away
                a_pause_takes_back_what_has_not_started_and_outlasts_a_restart
                no_retry_runs_during_a_pause
                an_eviction_takes_all_back_and_ends_the_subscription
                a_suspect_is_alone_only_until_its_handler_returns
                a_suspect_does_not_wait_for_a_long_handler
                a_stream_gets_whole_batches_of_suspects
                suspects_are_cleared_by_a_batch_handler_and_wait_for_no_full_batch
                a_killer_among_cleared_suspects_still_dies_alone
                what_one_cannot_decode_goes_to_another
                what_nobody_decodes_in_time_is_a_dead_letter
            ]
            handlers: [
                each_message_goes_to_the_first_handler_that_matches
                a_batch_goes_when_it_is_full
                a_batch_goes_when_its_wait_is_over
                a_batch_that_is_not_full_goes_at_a_shutdown
                the_last_batch_of_a_private_queue_is_retried
                a_pause_takes_back_a_batch_that_is_filling
                a_batch_fills_from_one_partition_or_many
                a_handler_can_fail_single_members_of_a_batch
                a_batch_that_fails_is_retried_whole_and_in_order
                one_bad_member_of_a_batch_takes_no_neighbour_with_it
                a_batch_that_is_split_keeps_its_order
                what_expires_while_a_batch_fills_is_left_out
                handlers_that_make_no_sense_are_refused
                a_hook_adds_headers_to_every_publish
                health_names_the_subscriptions_that_have_ended
            ]
            requests: [
                each_request_gets_its_own_reply
                a_request_that_nobody_could_answer_fails_at_once
                another_queue_that_is_full_fails_no_request
                a_request_expires_at_its_timeout
                the_last_error_of_a_replier_comes_back
                late_replies_are_dropped_and_counted
                any_client_can_take_part_in_a_request
                a_handler_can_finish_its_request_during_a_shutdown
            ]
            lifecycle: [
                a_declaration_can_have_a_precondition
                an_exclusive_queue_is_its_makers_and_goes_with_it
                an_auto_delete_queue_goes_with_its_last_consumer
                a_queue_is_deleted_only_if_the_condition_holds
                one_message_can_be_taken_and_its_outcome_awaited
                a_prefetch_can_change_while_it_is_in_use
                requeued_messages_are_marked_and_with_a_limit_no_suspects
                dead_letters_can_have_bounds_of_their_own
                a_shared_record_changes_only_as_expected
            ]
            stopping: [
                stop_consuming_drains_private_queues_and_hands_back_the_rest
                shutdown_lets_a_handler_finish_and_publish
                shutdown_aborts_what_hangs_and_reports_it
                shutdown_closes_one_bus_and_can_be_repeated
                dropped_calls_leave_the_bus_sound
            ]
            messages: [
                every_field_arrives_unchanged
                a_subscriber_decodes_by_content_type
                payloads_up_to_the_limit_survive_a_prompt_shutdown
                bad_input_is_refused_and_disturbs_nothing
                concurrent_publishers_lose_and_repeat_nothing
            ]
            seeing: [
                stats_cover_the_exchange_from_any_client
                topics_are_counted_in_bounded_space
                peek_takes_nothing
                a_missing_queue_is_named
            ]
        }
    };
}
