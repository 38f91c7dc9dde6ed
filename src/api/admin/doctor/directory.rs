//! Finds the tiers, overrides and blocks of the directory that the policy has left with no effect.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use super::{Admin, Finding, Severity};
use crate::{
    compat::ActivePolicy,
    directory::{Holders, Idle, NoEffect, TenantIndexes},
    policy::Domain,
    replay::report::counted,
    telemetry::label,
};

/// An exception that has no effect may end by itself, so a scan that found one is repeated.
const RESCAN_EVERY: Duration = Duration::from_secs(10);
/// A scan that takes longer than this is given at most a twentieth of a core.
const QUICK: Duration = Duration::from_millis(100);

type Found = BTreeMap<(Arc<str>, Idle), Holders>;

/// The last scan, which serves until the policy or the directory changes.
#[derive(Default)]
pub struct DirectoryCheck {
    policy: Weak<ActivePolicy>,
    writes: usize,
    /// When it ended, and how long it took.
    scanned: Option<(Instant, Duration)>,
    found: Found,
}

fn native(active: &ActivePolicy) -> impl Iterator<Item = &Domain> {
    active.policy.native_domains()
}

impl DirectoryCheck {
    pub async fn findings(&mut self, admin: &Admin) -> Vec<Finding> {
        let active = admin.active.load_full();
        self.scan_if_due(&active, &admin.directory.indexes).await;
        let lost_tiers = native(&active).flat_map(|domain| {
            let lost = admin.directory.lost_tiers(domain).into_iter();
            lost.map(|(tier, count)| of_lost_tier(&tier, count).in_domain(&domain.name))
        });
        let idle =
            self.found.iter().map(|((domain, idle), it)| of_idle(idle, it).in_domain(domain));
        lost_tiers.chain(idle).collect()
    }

    async fn scan_if_due(&mut self, active: &Arc<ActivePolicy>, indexes: &Arc<TenantIndexes>) {
        let writes =
            native(active).filter_map(|it| indexes.of(&it.name)).map(|it| it.writes()).sum();
        let has_changed = writes != self.writes || !self.policy.ptr_eq(&Arc::downgrade(active));
        let is_due = self.scanned.is_none_or(|(ended, took)| {
            let is_stale = has_changed || !self.found.is_empty() && ended.elapsed() > RESCAN_EVERY;
            is_stale && (took < QUICK || ended.elapsed() > 20 * took)
        });
        if !is_due {
            return;
        }
        let (policy, indexes, started) = (Arc::clone(active), Arc::clone(indexes), Instant::now());
        let found = tokio::task::spawn_blocking(move || scan(&policy, &indexes));
        let found = found.await.unwrap_or_default();
        for ((domain, idle), holders) in found.iter().filter(|(it, _)| !self.found.contains_key(it))
        {
            let Finding { summary, remedy, .. } = of_idle(idle, holders);
            tracing::warn!(domain = &**domain, suggestion = remedy, "{summary}");
        }
        let scanned = Some((Instant::now(), started.elapsed()));
        *self = Self { policy: Arc::downgrade(active), writes, scanned, found };
    }
}

fn scan(active: &ActivePolicy, indexes: &TenantIndexes) -> Found {
    let mut found = Found::new();
    for domain in native(active) {
        let idle =
            indexes.of(&domain.name).map(|it| it.idle_exceptions(domain)).unwrap_or_default();
        let without_limit = idle.iter().filter_map(|(idle, holders)| {
            matches!(idle, Idle::Override { why: NoEffect::LimitGone, .. }).then_some(holders.count)
        });
        metrics::gauge!("weir_overrides_without_limit", "domain" => label(&domain.name))
            .set(without_limit.sum::<usize>() as f64);
        found.extend(idle.into_iter().map(|(idle, it)| ((Arc::clone(&domain.name), idle), it)));
    }
    found
}

fn has(count: usize) -> &'static str {
    if count == 1 { "has" } else { "have" }
}

fn of_lost_tier(tier: &str, count: usize) -> Finding {
    let summary = format!(
        "{} {} tier `{tier}`, which the policy no longer has. The policy's tier for them applies.",
        counted(count as u64, "tenant"),
        has(count),
    );
    let remedy = "Put the tier back in the policy, or give them another with `weir tenant set`. \
                  `weir tenant export` shows who they are.";
    Finding::new(Severity::Fault, "lost-tier", summary, remedy)
}

fn of_idle(idle: &Idle, &Holders { count, ref first }: &Holders) -> Finding {
    let (check, what, remedy, severity) = match idle {
        Idle::Override { limit, why } => {
            let end = format!("`weir override {first} {limit} --end`");
            let (severity, remedy) = match why {
                NoEffect::LimitGone => (
                    Severity::Fault,
                    format!(
                        "Put the limit back in the policy. Or override the limit that took its \
                         place, and end the old override, as with {end}."
                    ),
                ),
                NoEffect::Unsuited => {
                    (Severity::Fault, format!("Give it a new value, or end it, as with {end}."))
                }
                NoEffect::NotInTier | NoEffect::Outgrown | NoEffect::Undercut => (
                    Severity::Warning,
                    format!("Unless it is needed again, end it, as with {end}."),
                ),
            };
            let what = format!("{} of `{limit}`", counted(count as u64, "override"));
            ("idle-override", what, remedy, severity)
        }
        Idle::Block { what, .. } => {
            let remedy = format!(
                "Block the {what} that took its place, and end the old block with `weir unblock`. \
                 `weir exceptions` lists them."
            );
            ("idle-block", counted(count as u64, "block"), remedy, Severity::Fault)
        }
    };
    let whose = if count == 1 { "that of" } else { "such as that of" };
    let summary =
        format!("{what}, {whose} `{first}`, {} no effect, since {}.", has(count), idle.cause());
    Finding::new(severity, check, summary, remedy)
}
