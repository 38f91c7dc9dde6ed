//! Works out a policy from a log, and replays the log through it.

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

pub use self::suggestion::{Apart, Group, Suggestion};
use self::{
    outliers::Outlier,
    outline::{ANONYMOUS, Outline, STANDARD},
    profile::{Member, Profile},
    sizing::Sizing,
    yaml::{Limits, TierLimits},
};
use super::{Candidate, Replay, log::Log};
use crate::{directory::rows::Table, policy::Domain};

pub struct Suggest<'a> {
    pub domain: &'a str,
    /// Above the peaks of the busiest ordinary client, in percent.
    pub headroom: f64,
    pub tenants: Option<&'a Table<'a>>,
    /// Clients that count as ordinary, however they stand out.
    pub keep: &'a [String],
    /// How many rows each list of clients has.
    pub top: usize,
}

/// The clients of a tier or an endpoint.
struct Crowd {
    name: String,
    ordinary: Vec<Member>,
    outliers: Vec<Outlier>,
}

impl Suggest<'_> {
    pub fn run(&self, log: &Log) -> anyhow::Result<Suggestion> {
        let mut outline = Outline::new(log, self.domain, self.tenants)?;
        // The real policy code says whose each call is, so the replay will see the same clients.
        let domain = &compile(&yaml::write(&outline, &Limits::default()))?;

        let profile = Profile::new(log, domain)?;
        let is_seen = |name: &&String| profile.tiers.iter().flatten().any(|it| it.client == **name);
        if let Some(name) = self.keep.iter().find(|name| !is_seen(name)) {
            bail!("--keep names `{name}`, which is no client in the log");
        }

        let tiers = domain.tier_names.iter().zip(profile.tiers);
        let tiers = tiers.filter(|(_, members)| !members.is_empty());
        let tiers = tiers.map(|(name, members)| self.crowd(name, members, true)).collect_vec();
        let apart = tiers.iter().flat_map(|tier| &tier.outliers).map(|it| &it.member.client);
        let apart: HashSet<&String> = apart.collect();
        let endpoints = outline.endpoints.iter().zip(profile.endpoints).map(|(it, mut members)| {
            members.retain(|member| !apart.contains(&member.client));
            self.crowd(&it.name, members, it.is_sign_in)
        });
        let endpoints = endpoints.collect_vec();

        let sizing = Sizing { factor: 1.0 + self.headroom / 100.0, span: log.last - log.first };
        let limits = limits(sizing, &outline, &tiers, &endpoints);
        settle_tiers(&mut outline, &limits);
        let text = yaml::write(&outline, &limits);
        let policy = Candidate { domain: &compile(&text)?, index: None };
        let tally = Replay { policy, against: None, top: self.top, decisions: None }.tally(log)?;
        let parts = suggestion::Parts { outline, limits, tiers, endpoints, text };
        Ok(Suggestion::new(self, parts, &tally, log))
    }

    fn crowd(&self, name: &str, mut ordinary: Vec<Member>, gets_limit: bool) -> Crowd {
        let outliers = if gets_limit { outliers::take(&mut ordinary) } else { Vec::new() };
        let (kept, outliers): (Vec<_>, _) =
            outliers.into_iter().partition(|it| self.keep.contains(&it.member.client));
        ordinary.extend(kept.into_iter().map(|it| it.member));
        Crowd { name: name.to_owned(), ordinary, outliers }
    }
}

fn limits(sizing: Sizing, outline: &Outline, tiers: &[Crowd], endpoints: &[Crowd]) -> Limits {
    let tiers = tiers.iter().map(|tier| {
        let minute = sizing.bucket(&tier.ordinary);
        (tier.name.clone(), TierLimits { minute, daily: sizing.daily(&tier.ordinary, minute) })
    });
    let sign_ins = endpoints.iter().zip(&outline.endpoints).filter(|(_, it)| it.is_sign_in);
    let endpoints = sign_ins.map(|(it, _)| (it.name.clone(), sizing.bucket(&it.ordinary)));
    Limits { tiers: tiers.collect(), endpoints: endpoints.collect() }
}

/// Drops our own tiers where they have no client. The tightest then stands in for them.
fn settle_tiers(outline: &mut Outline, limits: &Limits) {
    for own in [ANONYMOUS, STANDARD] {
        let is_listed = outline.tenants.values().any(|it| it.tier.as_deref() == Some(own));
        if !limits.tiers.contains_key(own) && !is_listed {
            outline.tiers.remove(own);
        }
    }
    let tightest =
        limits.tiers.iter().min_by_key(|(name, it)| (*name == ANONYMOUS, it.minute.rate));
    if let Some((name, _)) = tightest.filter(|_| !limits.tiers.contains_key(STANDARD)) {
        outline.default_tier = name.clone();
    }
}

fn compile(text: &str) -> anyhow::Result<Domain> {
    Domain::parse(Path::new("the suggested policy"), text)
        .context("the domain, tiers or tenants cannot make a policy")
}
