//! One suite of scenarios, run on every store with real servers and the real clock.
//!
//! A test is named `STORE::leased|unleased::SCENARIO`. Limits are slow wherever a scenario counts
//! exactly, so that nothing refills while it runs.

#![cfg(all(feature = "redis", feature = "remote"))]

mod billing;
mod changing_rules;
mod counting;
mod deployment;
mod fleets;
mod keys;
mod outages;
mod payments;
mod redis;

use deployment::{Deployment, Store};
use sluicegate_testkit::redis::Form;

/// A test for each of some scenarios.
macro_rules! tests {
    ($needs:tt $deployment:expr; $($topic:ident::$scenario:ident,)*) => {
        $(one_test!($needs $deployment; $topic::$scenario);)*
    };
}

macro_rules! one_test {
    ([$($needs:literal)?] $deployment:expr; $topic:ident::$scenario:ident) => {
        #[test]
        $(#[ignore = $needs])?
        fn $scenario() {
            crate::$topic::$scenario(&$deployment);
        }
    };
}

macro_rules! on_any_store {
    ($needs:tt $deployment:expr) => {
        tests! { $needs $deployment;
            counting::a_denied_request_drains_no_other_limit,
            counting::racing_checks_do_not_overshoot,
            counting::a_retry_after_the_stated_wait_passes,
            counting::a_cost_that_never_fits_says_so,
            counting::rates_above_one_a_millisecond_are_not_rounded,
            counting::a_queue_is_shared_and_first_in_first_out,
            counting::a_sliding_window_frees_nothing_early,
            counting::days_and_months_are_the_calendars,
            counting::a_refund_creates_no_quota,
            counting::a_dead_holders_slots_come_back,
            counting::a_ticket_can_be_ended_on_another_node,
            counting::a_cold_rule_admits_less_than_its_rate,
            counting::a_shadow_rule_denies_nothing,
            counting::two_queues_each_keep_their_pace,
            counting::a_shadow_rule_with_an_open_breaker_leaks_no_hold,
            counting::the_rule_with_the_least_of_its_limit_left_is_named,
            changing_rules::a_slow_override_holds_beside_a_fast_rule,
            changing_rules::a_faster_limit_reaches_a_drained_key,
            keys::joined_values_do_not_collide,
            keys::leaving_an_attribute_out_skips_no_limit,
            keys::a_subscribers_addresses_share_a_bucket,
            changing_rules::a_reload_keeps_usage,
            changing_rules::raising_a_limit_keeps_usage,
            changing_rules::lowering_a_limit_takes_effect,
            changing_rules::another_algorithm_takes_over_the_usage,
            payments::a_retry_gets_the_first_admission_and_is_not_charged,
            payments::racing_retries_charge_once_and_agree,
            payments::settling_sets_the_final_cost_once_from_any_node,
            payments::errors_lock_a_key_on_every_node,
            payments::the_last_error_locks_under_every_algorithm,
            payments::a_first_denial_locks_a_key_on_every_node,
            billing::a_total_is_what_was_admitted_and_not_refunded,
            billing::a_total_includes_what_the_switch_admits,
            billing::many_keys_are_listed_once_each,
            billing::one_node_gives_notice_of_each_threshold,
            fleets::a_small_quota_is_not_wasted,
            fleets::a_bucket_that_refills_quickly_is_not_forgotten,
            fleets::nodes_flat_out_stay_within_the_rule,
        }
    };
}

macro_rules! on_shared_stores {
    ($needs:tt $deployment:expr) => {
        on_any_store!($needs $deployment);
        tests! { $needs $deployment;
            fleets::the_nodes_clocks_refill_nothing,
            fleets::a_nodes_fuse_and_a_fleet_rule_are_all_or_nothing,
            fleets::usage_outlives_the_node,
            fleets::a_nodes_queue_and_the_fleets_each_keep_their_pace,
            payments::a_rule_of_one_node_is_settled_once_through_that_node,
            outages::a_breakers_ticket_costs_no_round_trip,
            outages::a_check_that_is_dropped_is_counted_and_frees_its_slot,
            outages::a_rule_of_one_node_outlives_its_restart,
        }
    };
}

/// Stores with one address, which a proxy can stand in front of.
macro_rules! on_single_servers {
    ($needs:tt $deployment:expr) => {
        on_shared_stores!($needs $deployment);
        tests! { $needs $deployment;
            outages::a_silent_store_stalls_nobody,
            outages::each_node_falls_back_to_its_share,
            outages::a_drained_key_gets_no_fresh_burst,
            payments::what_is_admitted_in_an_outage_is_charged_once_and_can_be_settled,
            payments::retries_in_an_outage_are_charged_once_whichever_nodes_get_them,
            payments::no_check_overtakes_the_usage_of_many_ids,
            payments::an_attempt_in_an_outage_stays_charged_unless_it_ends_well,
            billing::a_check_whose_reply_is_lost_is_billed_once_or_not_at_all,
            billing::a_total_includes_what_was_admitted_in_an_outage,
            outages::each_rule_fails_its_own_way,
            outages::usage_during_an_outage_is_charged_when_the_store_returns,
            outages::a_used_up_quota_gains_only_the_outage_share_from_each_deploy,
            outages::the_journal_and_the_fleets_size_outlive_a_restart_in_an_outage,
            outages::a_key_with_room_is_never_told_to_come_back_next_month,
            outages::any_node_accepts_the_end_of_a_ticket_from_an_outage,
            outages::a_burst_of_checks_waits_its_turn_and_nobody_goes_over,
            outages::usage_during_an_outage_lands_in_no_later_window,
        }
    };
}

macro_rules! store {
    ($name:ident, $store:expr, $suite:ident, $needs:tt) => {
        mod $name {
            mod leased {
                use crate::*;
                $suite!($needs Deployment::new($store).with_leases());
            }
            mod unleased {
                use crate::*;
                $suite!($needs Deployment::new($store));
            }
        }
    };
}

mod memory {
    use crate::*;
    on_any_store!([] Deployment::new(Store::Memory));
}
store!(token_server, Store::TokenServer, on_single_servers, []);
store!(redis_standalone, Store::Redis(Form::Standalone), on_single_servers, ["needs redis-server"]);
store!(redis_sentinel, Store::Redis(Form::Sentinel), on_shared_stores, ["needs redis-server"]);
store!(redis_cluster, Store::Redis(Form::Cluster), on_shared_stores, ["needs redis-server"]);
