//! What `suggest` found, as `--json` prints it.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;

use super::{
    Crowd, Suggest,
    outliers::{Measure, Outlier},
    outline::Outline,
    profile::Member,
    usage::Usage,
    yaml::{self, Limits, comment},
};
use crate::replay::{
    Findings,
    log::Log,
    peaks::Spread,
    report::{counted, minute, number, share},
    tally::{Counts, Tally},
};

/// More would bury the policy.
const MAX_APART_IN_POLICY: usize = 20;
const WEEK: u64 = 7 * 86_400_000;

pub(super) struct Parts {
    pub outline: Outline,
    pub limits: Limits,
    pub tiers: Vec<Crowd>,
    pub endpoints: Vec<Crowd>,
    pub text: String,
}

#[derive(Serialize)]
pub struct Suggestion {
    /// Its YAML.
    pub policy: String,
    pub headroom_percent: f64,
    /// What replaying the policy does to all clients.
    #[serde(flatten)]
    pub counts: Counts,
    /// And to those that are not set apart.
    pub others: Counts,
    pub limits: Vec<Suggested>,
    pub set_apart: Vec<Apart>,
    pub tiers: Vec<Group>,
    pub endpoints: Vec<Group>,
    /// The busiest that are not set apart.
    pub clients: Vec<Busy>,
    pub replay: Findings,
}

#[derive(Serialize)]
pub struct Suggested {
    pub name: String,
    /// None for all tiers.
    pub tier: Option<String>,
    pub sentence: String,
}

/// The clients of a tier or endpoint that are not set apart.
#[derive(Serialize)]
pub struct Group {
    pub name: String,
    /// An endpoint's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    pub clients: usize,
    pub requests: u64,
    pub usual_hour: Spread,
    pub peak_hour: Spread,
    pub burst: Spread,
}

#[derive(Serialize)]
pub struct Busy {
    pub client: String,
    pub tier: String,
    pub requests: u64,
    pub usual_hour: u64,
    pub peak_hour: u64,
    pub burst: u64,
}

#[derive(Serialize)]
pub struct Apart {
    pub client: String,
    /// The tier or endpoint in which it stands out.
    pub among: String,
    pub measure: Measure,
    pub peak: u64,
    pub others_peak: u64,
    #[serde(flatten)]
    pub counts: Counts,
}

impl Apart {
    fn new(crowd: &Crowd, outlier: &Outlier, tally: &Tally<'_>) -> Self {
        let Outlier { member: Member { client, .. }, measure, peak, others_peak } = outlier;
        Self {
            client: client.clone(),
            among: crowd.name.clone(),
            measure: *measure,
            peak: *peak,
            others_peak: *others_peak,
            counts: tally.clients.get(&**client).map(|it| it.counts).unwrap_or_default(),
        }
    }

    pub fn reason(&self) -> String {
        let [peak, others] = [self.peak, self.others_peak].map(number);
        format!("{peak} in {}, where the others reach {others}", self.measure.stretch())
    }
}

impl Group {
    fn new(crowd: &Crowd, pattern: Option<String>) -> Self {
        let usages = || crowd.ordinary.iter().map(|member| &member.usage);
        Self {
            name: crowd.name.clone(),
            pattern,
            clients: crowd.ordinary.len(),
            requests: usages().map(|it| it.requests).sum(),
            usual_hour: Spread::of(usages().map(|it| it.usual_hour)),
            peak_hour: Spread::of(usages().map(Usage::peak_hour)),
            burst: Spread::of(usages().map(|it| it.burst)),
        }
    }
}

impl Suggestion {
    pub(super) fn new(asked: &Suggest<'_>, parts: Parts, tally: &Tally<'_>, log: &Log) -> Self {
        let Parts { outline, limits, tiers, endpoints, text } = parts;
        let set_apart = (tiers.iter().chain(&endpoints))
            .flat_map(|crowd| crowd.outliers.iter().map(|it| Apart::new(crowd, it, tally)))
            .unique_by(|apart| apart.client.clone())
            .sorted_by_key(|apart| Reverse(apart.counts.requests))
            .collect_vec();
        let mut others = tally.counts;
        for Apart { counts, .. } in &set_apart {
            others.requests -= counts.requests;
            others.limited -= counts.limited;
        }
        let mut replay = Findings::new(tally, log, asked.top);
        replay.notes.extend(outline.notes);
        replay.notes.extend((log.last - log.first < WEEK).then(|| {
            "The log covers less than a week, so it may miss your clients' busiest times."
                .to_owned()
        }));
        let patterns = outline.endpoints.into_iter().map(|it| it.pattern);
        let endpoints = endpoints.iter().zip(patterns).map(|(it, pattern)| Group::new(it, pattern));
        let mut suggestion = Self {
            policy: String::new(),
            headroom_percent: asked.headroom,
            counts: tally.counts,
            others,
            limits: sentences(&limits),
            clients: busiest(&tiers, &set_apart, asked.top),
            set_apart,
            tiers: tiers.iter().map(|tier| Group::new(tier, None)).collect(),
            endpoints: endpoints.sorted_by_key(|it| Reverse(it.requests)).collect(),
            replay,
        };
        suggestion.policy = format!("{}\n\n{text}", suggestion.preface());
        suggestion
    }

    /// What replaying the policy refuses.
    pub fn verdict(&self) -> String {
        let Self { counts, others, .. } = self;
        let of_others =
            format!("{} of {}", number(others.limited), counted(others.requests, "call"));
        if self.set_apart.is_empty() {
            let share = share(counts.limited, counts.requests);
            return format!("This policy refuses {of_others} ({share}). No client stands out.");
        }
        format!(
            "This policy refuses {} of the {} set apart, and {of_others} ({}) of everyone else.",
            counted(counts.limited - others.limited, "call"),
            counted(self.set_apart.len() as u64, "client"),
            share(others.limited, others.requests),
        )
    }

    fn preface(&self) -> String {
        let Findings { log, counts, clients, .. } = &self.replay;
        let origin = format!(
            "Suggested by `weir suggest` from {} of {}, from {} to {} UTC. Each limit is at least \
             {}% above the peak of the busiest client that is not set apart.",
            counted(counts.requests, "call"),
            counted(*clients as u64, "client"),
            minute(log.from),
            minute(log.to),
            self.headroom_percent,
        );
        let mut lines = vec![comment(&origin), comment(""), comment(&self.verdict())];
        if !self.set_apart.is_empty() {
            lines.push(comment(""));
            lines.push(comment(
                "Set apart. If one is a good customer, give it limits under `tenants`.",
            ));
        }
        let listed = self.set_apart.iter().take(MAX_APART_IN_POLICY);
        lines.extend(listed.map(|it| comment(&format!("- {}: {}", it.client, it.reason()))));
        let more = self.set_apart.len().saturating_sub(MAX_APART_IN_POLICY);
        lines.extend((more > 0).then(|| comment(&format!("- and {more} more"))));
        lines.join("\n")
    }
}

fn sentences(limits: &Limits) -> Vec<Suggested> {
    let of_tiers = limits.tiers.iter().flat_map(|(tier, limits)| {
        let daily = limits.daily.map(|quota| ("daily", yaml::daily_sentence(quota)));
        let both = [("minute", limits.minute.sentence())].into_iter().chain(daily);
        both.map(|(name, sentence)| Suggested {
            name: name.into(),
            tier: Some(tier.clone()),
            sentence,
        })
    });
    let of_endpoints = limits.endpoints.iter().map(|(name, bucket)| Suggested {
        name: name.clone(),
        tier: None,
        sentence: bucket.sentence(),
    });
    of_tiers.chain(of_endpoints).collect()
}

fn busiest(tiers: &[Crowd], set_apart: &[Apart], top: usize) -> Vec<Busy> {
    let apart: foldhash::HashSet<&str> = set_apart.iter().map(|it| &*it.client).collect();
    let members = tiers.iter().flat_map(|tier| tier.ordinary.iter().map(move |it| (tier, it)));
    members
        .filter(|(_, it)| !apart.contains(&*it.client))
        .k_smallest_by_key(top, |&(_, it)| (Reverse(it.usage.peak_hour()), &it.client))
        .map(|(tier, Member { client, usage })| Busy {
            client: client.clone(),
            tier: tier.name.clone(),
            requests: usage.requests,
            usual_hour: usage.usual_hour,
            peak_hour: usage.peak_hour(),
            burst: usage.burst,
        })
        .collect()
}
