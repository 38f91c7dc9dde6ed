//! Works out a policy from a log, and replays the log through it.
//!
//! A log comes in, and is gone through three times. `outline` finds its endpoints and tiers, and
//! `profile` measures each client. After `outliers` has set some clients apart and `sizing` has
//! fitted limits to the rest, the last pass replays them. A [`Suggestion`] goes out, with the
//! policy as YAML.

mod endpoints;
mod outliers;
mod outline;
mod profile;
mod sizing;
mod suggestion;
mod usage;
mod yaml;

use std::path::Path;

use anyhow::{Context, bail};
use foldhash::HashSet;
use itertools::Itertools;

pub use self::suggestion::{CohortStats, Suggestion};
use self::{
    outliers::Cohort,
    outline::{ANONYMOUS, PolicyOutline, STANDARD},
    profile::UsageProfile,
    sizing::{SizedLimits, Sizing, TierLimits},
};
use super::{
    log::Log,
    run::{Replay, ReplayPolicy},
};
use crate::{directory::rows::Table, policy::Domain};

/// The settings with which a policy is suggested.
pub struct Suggester<'a> {
    pub domain: &'a str,
    /// Limits lie this far above the peaks of the busiest ordinary client, in percent.
    pub headroom: f64,
    pub tenants: Option<&'a Table<'a>>,
    /// These clients count as ordinary, however they stand out.
    pub keep: &'a [String],
    /// Each list of clients has at most this many rows.
    pub top: usize,
}

impl Suggester<'_> {
    pub fn run(&self, log: &Log) -> anyhow::Result<Suggestion> {
        let mut outline = PolicyOutline::new(log, self.domain, self.tenants)?;
        // A policy with no limits says whose each call is, so the replay will see the same clients.
        let domain = &compile(&yaml::write(&outline, &SizedLimits::default()))?;
        let profile = UsageProfile::new(log, domain)?;
        let is_seen =
            |name: &&String| profile.tiers.iter().flatten().any(|member| member.client == **name);
        if let Some(name) = self.keep.iter().find(|name| !is_seen(name)) {
            bail!("--keep names `{name}`, which is no client in the log");
        }

        let tiers = domain.tier_names.iter().zip(profile.tiers);
        let tiers = tiers.filter(|(_, members)| !members.is_empty());
        let tiers = tiers
            .map(|(name, members)| Cohort::new(name, members).without_outliers(self.keep))
            .collect_vec();
        let apart =
            tiers.iter().flat_map(|tier| &tier.outliers).map(|outlier| &outlier.member.client);
        let apart: HashSet<&String> = apart.collect();
        let endpoints =
            outline.endpoints.iter().zip(profile.endpoints).map(|(endpoint, mut members)| {
                members.retain(|member| !apart.contains(&member.client));
                let cohort = Cohort::new(&endpoint.name, members);
                // Only an endpoint for signing in gets a limit, so only there can outliers distort
                // one.
                if endpoint.is_sign_in { cohort.without_outliers(self.keep) } else { cohort }
            });
        let endpoints = endpoints.collect_vec();

        let sizing = Sizing { factor: 1.0 + self.headroom / 100.0, span: log.last - log.first };
        let limits = size_limits(sizing, &outline, &tiers, &endpoints);
        drop_empty_tiers(&mut outline, &limits);
        let text = yaml::write(&outline, &limits);
        let policy = ReplayPolicy { domain: &compile(&text)?, tenants: None };
        let tally = Replay { policy, against: None, top: self.top, decisions: None }.tally(log)?;
        let draft = suggestion::PolicyDraft { outline, limits, tiers, endpoints, text };
        Ok(Suggestion::new(draft, self.headroom, self.top, &tally, log))
    }
}

/// Sizes the limits of each tier, and of each endpoint for signing in.
fn size_limits(
    sizing: Sizing,
    outline: &PolicyOutline,
    tiers: &[Cohort],
    endpoints: &[Cohort],
) -> SizedLimits {
    let tiers = tiers.iter().map(|tier| {
        let minute = sizing.bucket(&tier.ordinary);
        (tier.name.clone(), TierLimits { minute, daily: sizing.daily(&tier.ordinary, minute) })
    });
    let sign_ins =
        endpoints.iter().zip(&outline.endpoints).filter(|(_, endpoint)| endpoint.is_sign_in);
    let endpoints =
        sign_ins.map(|(cohort, _)| (cohort.name.clone(), sizing.bucket(&cohort.ordinary)));
    SizedLimits { tiers: tiers.collect(), endpoints: endpoints.collect() }
}

/// Drops the tiers that the outline added, if they have no client. If the default tier has none,
/// the tightest tier becomes the default.
fn drop_empty_tiers(outline: &mut PolicyOutline, limits: &SizedLimits) {
    for added in [ANONYMOUS, STANDARD] {
        let is_listed =
            outline.tenants.values().any(|tenant| tenant.tier.as_deref() == Some(added));
        if !limits.tiers.contains_key(added) && !is_listed {
            outline.tiers.remove(added);
        }
    }
    let tightest =
        limits.tiers.iter().min_by_key(|(name, tier)| (*name == ANONYMOUS, tier.minute.rate));
    if let Some((name, _)) = tightest.filter(|_| !limits.tiers.contains_key(STANDARD)) {
        outline.default_tier = name.clone();
    }
}

fn compile(text: &str) -> anyhow::Result<Domain> {
    Domain::parse(Path::new("the suggested policy"), text)
        .context("the domain, tiers or tenants cannot make a policy")
}
