//! Judges a Redis by what it says of itself.

use std::time::Duration;

use super::{Finding, Severity};
use crate::{
    api::admin::words::duration,
    replay::words::counted,
    storage::{NodeFacts, Persistence, StoreError},
};

/// Envoy gives up on a decision after this long by default.
const SLOW: Duration = Duration::from_millis(20);
/// With its default settings, Redis writes a snapshot at least once an hour.
const SNAPSHOT_DUE: Duration = Duration::from_secs(65 * 60);

/// Reports a Redis that does not answer.
pub fn unreachable(error: &StoreError) -> Finding {
    let summary = format!(
        "Redis does not answer, so limits are not exact and the other replicas cannot be checked: {error}."
    );
    let remedy =
        "Check that Redis is running and that this replica can reach it. The log has the cause.";
    Finding::new(Severity::Fault, "redis-down", summary, remedy)
}

/// Finds what is amiss with one primary's speed, eviction and persistence.
pub fn findings(node: &NodeFacts) -> impl Iterator<Item = Finding> {
    [slowness(node), eviction(node), persistence(node)].into_iter().flatten()
}

fn slowness(NodeFacts { address, round_trip, .. }: &NodeFacts) -> Option<Finding> {
    let summary = format!("Redis at {address} takes {} ms to answer.", round_trip.as_millis());
    let remedy = "Each decision waits that long, and Envoy gives up after 20 ms by default. Run Weir \
                  close to Redis, and look at Redis's CPU and its `SLOWLOG`.";
    (*round_trip >= SLOW).then(|| Finding::new(Severity::Fault, "redis-slow", summary, remedy))
}

fn eviction(node: &NodeFacts) -> Option<Finding> {
    let NodeFacts { address, eviction_policy: policy, evicted_keys, .. } = node;
    let refuses_changes = policy.starts_with("allkeys");
    if !(refuses_changes || policy.starts_with("volatile") && node.has_memory_limit) {
        return None;
    }
    let evicts = match evicted_keys {
        0 => "will evict keys when it is full".to_owned(),
        &keys => format!("has evicted {}", counted(keys, "key")),
    };
    let changes = if refuses_changes { " Weir refuses to keep tenants in it." } else { "" };
    let summary = format!(
        "Redis at {address} {evicts}, since its `maxmemory-policy` is `{policy}`. An evicted \
         counter starts afresh.{changes}"
    );
    let severity =
        if refuses_changes || *evicted_keys > 0 { Severity::Fault } else { Severity::Warning };
    let remedy = "Set `maxmemory-policy noeviction`, and give Redis enough memory.";
    Some(Finding::new(severity, "redis-evicts", summary, remedy))
}

fn persistence(node: &NodeFacts) -> Option<Finding> {
    const TURN_ON: &str = "Set `appendonly yes`, or turn on snapshots.";
    let long = |age: Duration| duration(age.as_millis() as u64);
    // A replica of Redis outlasts a restart of its primary, and a young Redis may save soon.
    let by_age = |age| {
        if age < SNAPSHOT_DUE || node.has_replica { Severity::Warning } else { Severity::Fault }
    };
    let (severity, state, remedy) = match node.persistence? {
        Persistence::AppendOnlyFile => return None,
        Persistence::Snapshot(age) if age < SNAPSHOT_DUE => return None,
        Persistence::Snapshot(age) => {
            (by_age(age), format!("has written nothing to disk for {}", long(age)), TURN_ON)
        }
        Persistence::Nothing(age) => (
            by_age(age),
            format!("has kept nothing on disk since it started {} ago", long(age)),
            TURN_ON,
        ),
        Persistence::Failing => {
            let remedy = "Check the space and the permissions of its disk. Its log has the cause.";
            (Severity::Fault, "fails to write to disk".to_owned(), remedy)
        }
    };
    let summary = format!(
        "Redis at {} {state}. If it restarts, quotas start afresh and the audit log is lost.",
        node.address
    );
    Some(Finding::new(severity, "redis-persistence", summary, remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_snapshots_is_a_fault_once_one_is_overdue_and_no_replica_has_the_data() {
        let (young, old) = (Duration::from_secs(60), Duration::from_secs(7_200));
        for (state, has_replica, expected) in [
            (Persistence::Snapshot(young), false, None),
            (Persistence::Nothing(young), false, Some(Severity::Warning)),
            (Persistence::Nothing(old), false, Some(Severity::Fault)),
            (Persistence::Snapshot(old), false, Some(Severity::Fault)),
            (Persistence::Nothing(old), true, Some(Severity::Warning)),
            (Persistence::Failing, true, Some(Severity::Fault)),
        ] {
            let node = NodeFacts { persistence: Some(state), has_replica, ..NodeFacts::default() };
            assert_eq!(persistence(&node).map(|it| it.severity), expected, "{state:?}");
        }
    }
}
