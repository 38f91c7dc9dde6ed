//! Puts together what `weir suggest` found, which `--json` prints.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;

use super::{
    outliers::{Cohort, Measure, Outlier},
    outline::PolicyOutline,
    profile::Member,
    sizing::{SizedLimits, daily_sentence},
    usage::UsageStats,
    yaml::comment,
};
use crate::replay::{
    counts::CallCounts,
    findings::Findings,
    log::Log,
    peaks::Percentiles,
    tally::ReplayTally,
    words::{counted, minute, number, share},
};

/// The policy's opening comment lists at most this many clients that are set apart.
const MAX_APART_IN_POLICY: usize = 20;
const WEEK: u64 = 7 * 86_400_000;

/// A policy as it was replayed, with the clients from which it was sized.
pub(super) struct PolicyDraft {
    pub outline: PolicyOutline,
    pub limits: SizedLimits,
    pub tiers: Vec<Cohort>,
    pub endpoints: Vec<Cohort>,
    pub text: String,
}

/// A suggested policy, with its reasons and what it would have refused.
#[derive(Serialize)]
pub struct Suggestion {
    /// The policy as YAML.
    pub policy: String,
    pub headroom_percent: f64,
    /// What replaying the policy does to all clients.
    #[serde(flatten)]
    pub counts: CallCounts,
    /// What it does to the clients that are not set apart.
    pub others: CallCounts,
    pub limits: Vec<SuggestedLimit>,
    pub set_apart: Vec<SetApartClient>,
    pub tiers: Vec<CohortStats>,
    pub endpoints: Vec<CohortStats>,
    /// The busiest clients that are not set apart.
    pub clients: Vec<BusyClient>,
    pub replay: Findings,
}

/// One of the suggested limits, in words.
#[derive(Serialize)]
pub struct SuggestedLimit {
    pub name: String,
    /// The limit's tier, or `None` if it applies in all tiers.
    pub tier: Option<String>,
    pub sentence: String,
}

/// The usage of those clients of a tier or endpoint that are not set apart.
#[derive(Serialize)]
pub struct CohortStats {
    pub name: String,
    /// An endpoint's method and path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    pub clients: usize,
    pub requests: u64,
    pub usual_hour: Percentiles,
    pub peak_hour: Percentiles,
    pub burst: Percentiles,
}

/// The usage of one of the busiest clients.
#[derive(Serialize)]
pub struct BusyClient {
    pub client: String,
    pub tier: String,
    pub requests: u64,
    pub usual_hour: u64,
    pub peak_hour: u64,
    pub burst: u64,
}

/// A client that was set apart, why, and what the policy does to it.
#[derive(Serialize)]
pub struct SetApartClient {
    pub client: String,
    /// The tier or endpoint in which it stands out.
    pub among: String,
    pub measure: Measure,
    pub peak: u64,
    pub others_peak: u64,
    #[serde(flatten)]
    pub counts: CallCounts,
}

impl SetApartClient {
    fn new(cohort: &Cohort, outlier: &Outlier, tally: &ReplayTally<'_>) -> Self {
        let Outlier { member: Member { client, .. }, measure, peak, others_peak } = outlier;
        Self {
            client: client.clone(),
            among: cohort.name.clone(),
            measure: *measure,
            peak: *peak,
            others_peak: *others_peak,
            counts: tally.clients.get(&**client).map(|client| client.counts).unwrap_or_default(),
        }
    }

    pub fn reason(&self) -> String {
        let [peak, others] = [self.peak, self.others_peak].map(number);
        format!("{peak} in {}, where the others reach {others}", self.measure.window())
    }
}

impl CohortStats {
    fn new(cohort: &Cohort, pattern: Option<String>) -> Self {
        let usages = || cohort.ordinary.iter().map(|member| &member.usage);
        Self {
            name: cohort.name.clone(),
            pattern,
            clients: cohort.ordinary.len(),
            requests: usages().map(|usage| usage.requests).sum(),
            usual_hour: Percentiles::of(usages().map(|usage| usage.usual_hour)),
            peak_hour: Percentiles::of(usages().map(UsageStats::peak_hour)),
            burst: Percentiles::of(usages().map(|usage| usage.burst)),
        }
    }
}

impl Suggestion {
    pub(super) fn new(
        draft: PolicyDraft,
        headroom_percent: f64,
        top: usize,
        tally: &ReplayTally<'_>,
        log: &Log,
    ) -> Self {
        let PolicyDraft { outline, limits, tiers, endpoints, text } = draft;
        let set_apart = (tiers.iter().chain(&endpoints))
            .flat_map(|cohort| {
                cohort.outliers.iter().map(|outlier| SetApartClient::new(cohort, outlier, tally))
            })
            .unique_by(|apart| apart.client.clone())
            .sorted_by_key(|apart| Reverse(apart.counts.requests))
            .collect_vec();
        let mut others = tally.counts;
        for SetApartClient { counts, .. } in &set_apart {
            others.requests -= counts.requests;
            others.limited -= counts.limited;
        }
        let mut replay = Findings::new(tally, log, top);
        replay.notes.extend(outline.notes);
        replay.notes.extend((log.last - log.first < WEEK).then(|| {
            "The log covers less than a week, so it may miss your clients' busiest times."
                .to_owned()
        }));
        let patterns = outline.endpoints.into_iter().map(|endpoint| endpoint.pattern);
        let endpoints = endpoints
            .iter()
            .zip(patterns)
            .map(|(cohort, pattern)| CohortStats::new(cohort, pattern));
        let mut suggestion = Self {
            policy: String::new(),
            headroom_percent,
            counts: tally.counts,
            others,
            limits: sentences(&limits),
            clients: busiest(&tiers, &set_apart, top),
            set_apart,
            tiers: tiers.iter().map(|tier| CohortStats::new(tier, None)).collect(),
            endpoints: endpoints.sorted_by_key(|endpoint| Reverse(endpoint.requests)).collect(),
            replay,
        };
        suggestion.policy = format!("{}\n\n{text}", suggestion.preface());
        suggestion
    }

    /// Says what the policy refuses when the log is replayed through it.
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

    /// Returns the comment with which the policy opens.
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
        lines.extend(
            listed.map(|apart| comment(&format!("- {}: {}", apart.client, apart.reason()))),
        );
        let more = self.set_apart.len().saturating_sub(MAX_APART_IN_POLICY);
        lines.extend((more > 0).then(|| comment(&format!("- and {more} more"))));
        lines.join("\n")
    }
}

fn sentences(limits: &SizedLimits) -> Vec<SuggestedLimit> {
    let of_tiers = limits.tiers.iter().flat_map(|(tier, limits)| {
        let daily = limits.daily.map(|quota| ("daily", daily_sentence(quota)));
        let both = [("minute", limits.minute.sentence())].into_iter().chain(daily);
        both.map(|(name, sentence)| SuggestedLimit {
            name: name.into(),
            tier: Some(tier.clone()),
            sentence,
        })
    });
    let of_endpoints = limits.endpoints.iter().map(|(name, bucket)| SuggestedLimit {
        name: name.clone(),
        tier: None,
        sentence: bucket.sentence(),
    });
    of_tiers.chain(of_endpoints).collect()
}

fn busiest(tiers: &[Cohort], set_apart: &[SetApartClient], top: usize) -> Vec<BusyClient> {
    let apart: foldhash::HashSet<&str> = set_apart.iter().map(|apart| &*apart.client).collect();
    let members =
        tiers.iter().flat_map(|tier| tier.ordinary.iter().map(move |member| (tier, member)));
    members
        .filter(|(_, member)| !apart.contains(&*member.client))
        .k_smallest_by_key(top, |&(_, member)| (Reverse(member.usage.peak_hour()), &member.client))
        .map(|(tier, Member { client, usage })| BusyClient {
            client: client.clone(),
            tier: tier.name.clone(),
            requests: usage.requests,
            usual_hour: usage.usual_hour,
            peak_hour: usage.peak_hour(),
            burst: usage.burst,
        })
        .collect()
}
