//! Finds what keeps the usage history from being complete.

use itertools::Itertools;

use super::{
    Finding, Severity,
    replicas::{RECENT, ReplicaReport},
};
use crate::{api::admin::words::duration, limit::Millis};

/// A loss is no longer reported after this long.
const LOSS_MEMORY: Millis = 86_400_000;

pub fn findings(reports: &[ReplicaReport]) -> impl Iterator<Item = Finding> {
    let faults = || reports.iter().map(|report| &report.history);
    let waiting = faults().find_map(|faults| faults.failure.as_ref()).map(|cause| {
        let summary = format!("The store does not take the usage history, which waits: {cause}.");
        let remedy = "Check that the store has room. Redis's user needs `+get +mget +set +del +pexpire \
                      +lpush +lrange +ltrim +multi +exec +watch +unwatch` on `~weir:*`. To keep no \
                      history, write `history: false` in the policy.";
        Finding::new(Severity::Fault, "history-waiting", summary, remedy)
    });
    let losses = faults().filter_map(|faults| faults.loss.as_ref());
    let latest = losses.filter(|(_, ago)| *ago < LOSS_MEMORY).sorted_by_key(|(_, ago)| ago).next();
    let lost = latest.map(|&(ref cause, ago)| {
        let severity = if ago < RECENT { Severity::Fault } else { Severity::Warning };
        let summary =
            format!("Part of the usage history was lost {} ago, since {cause}.", duration(ago));
        let remedy = "Expect `weir usage` to be too low up to that time. Turn on Redis's \
                      persistence, and keep each replica's --data.";
        Finding::new(severity, "history-lost", summary, remedy)
    });
    waiting.into_iter().chain(lost)
}
