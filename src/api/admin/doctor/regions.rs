//! Finds what keeps this region from agreeing with the others, and says how far each is behind.

use serde_json::{Value, json};

use super::{Finding, Severity};
use crate::{
    api::admin::words::duration,
    counters::{PeerBacklog, RedisCounters},
    limit::Millis,
    storage::{Peer, redis::CUT_OFF_AFTER},
};

/// Describes each peer: how late its charges come, and what it has yet to read from here.
pub fn describe(counters: &RedisCounters) -> Vec<Value> {
    let now = counters.redis().time().now();
    let describe = |(peer, backlog): (&Peer, PeerBacklog)| {
        json!({
            "name": &*peer.name,
            "is_heard": peer.is_heard(now),
            "lag_ms": peer.lag(now),
            "backlog_ms": backlog.age,
            "backlog_bytes": backlog.bytes,
        })
    };
    counters.backlogs().map(describe).collect()
}

pub fn findings(counters: &RedisCounters) -> Vec<Finding> {
    let now = counters.redis().time().now();
    let of_peer = |(peer, backlog)| [of_reading(peer, now), of_backlog(peer, backlog)];
    counters.backlogs().flat_map(of_peer).flatten().collect()
}

/// Finds what is amiss with what this region reads from the peer.
fn of_reading(peer: &Peer, now: Millis) -> Option<Finding> {
    let (name, progress) = (&peer.name, peer.progress.lock().clone());
    let cause = peer.fault().map(|cause| format!(": {cause}")).unwrap_or_default();
    Some(if progress.heard_at == 0 {
        let summary =
            format!("Region {name} has never been heard, so its calls do not count here{cause}.");
        let remedy = "Check its URL under --peer, and that its replicas name this region in turn.";
        Finding::new(Severity::Fault, "region-unheard", summary, remedy)
    } else if peer.is_cut_off(now) {
        let length = duration(now - progress.heard_at);
        let summary = format!("Region {name} has been cut off for {length}{cause}.");
        let remedy = "Until it is back, global limits are held to this region's share. If it is gone \
                      for good, take it out of --peer.";
        Finding::new(Severity::Fault, "region-cut-off", summary, remedy)
    } else if let Some(cause) = progress.directory_fault {
        let summary = format!("The tenants of region {name} cannot be merged here: {cause}.");
        let remedy = "Changes that are made there take effect here once that is mended.";
        Finding::new(Severity::Fault, "region-directory", summary, remedy)
    } else if !progress.has_joined {
        let summary = format!("The counters of region {name} have not all been copied yet.");
        Finding::new(Severity::Fault, "region-joining", summary, "Wait before you send calls here.")
    } else {
        return None;
    })
}

/// Finds what is amiss with what the peer reads from this region.
fn of_backlog(peer: &Peer, PeerBacklog { age, is_full, .. }: PeerBacklog) -> Option<Finding> {
    (age > CUT_OFF_AFTER).then(|| {
        let full = if is_full { ", and more wait in the replicas' memory" } else { "" };
        let (name, age) = (&peer.name, duration(age));
        let summary = format!("Region {name} has not read this region's charges for {age}{full}.");
        let remedy = format!("Run `weir doctor` in region {name}, which tells why.");
        Finding::new(Severity::Fault, "region-backlog", summary, remedy)
    })
}
