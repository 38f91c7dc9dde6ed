//! Defines what each replica reports of its policy and its calls, and finds what the reports show
//! together.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Finding, Severity};
use crate::{
    api::admin::words::duration,
    compat::ActivePolicy,
    limit::Millis,
    policy::{Problem, lowercase},
    replay::words::counted,
    telemetry::{
        CallMetrics,
        symptoms::{Need, Sighting},
    },
    usage::HistoryFaults,
};

/// A report names this many of its replica's domains, by which its peers know it.
const MAX_DOMAINS: usize = 8;
const MAX_SIGNS: usize = 100;
/// A report has at most this many unknown names of one kind, which leaves room for the other kinds.
const MAX_NAMES: usize = 20;
const MAX_PROBLEMS: usize = 5;
/// A sign that has not shown for this long is only a warning, since its cause may have been mended.
pub const RECENT: Millis = 300_000;
/// A service with no call for this long counts as having no traffic at all.
const QUIET: Millis = 3_600_000;

/// Something amiss that calls have shown.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Sign {
    Lack {
        domain: String,
        limit: String,
        need: Need,
    },
    UnknownDomain(String),
    UnknownMeter(String),
    UnknownEndpoint(String),
    UnknownTier(String),
    /// Calls have the path of this endpoint, and lack the method that it needs.
    MethodMissing(String),
    WrongToken,
    InvalidCall,
    Shed,
    DecidedWithoutRedis,
}

/// What one replica tells the others of itself, as JSON in Redis.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicaReport {
    id: String,
    pub name: String,
    pub version: String,
    /// This is the fingerprint of the policy in force, or None before the first has loaded.
    pub policy: Option<String>,
    domains: Vec<String>,
    /// These say why the latest policy did not load, each with what to do.
    problems: Vec<(String, String)>,
    /// This says why the file of admin tokens did not load.
    pub tokens_problem: Option<String>,
    signs: Vec<(Sign, Sighting)>,
    /// This is the time since its last call, or None if it has decided no call since it started.
    idle_millis: Option<Millis>,
    pub history: HistoryFaults,
}

impl ReplicaReport {
    /// Makes this replica's report. `since_call` is the time since a call came that was not one of
    /// `weir check`.
    pub fn new(
        id: &str,
        fingerprint: &str,
        active: &ActivePolicy,
        metrics: &CallMetrics,
        since_call: Option<Duration>,
        history: HistoryFaults,
    ) -> Self {
        let domains = active.policy.domains();
        let lacks = active.policy.native_domains().flat_map(|domain| {
            active.metrics(domain.number).lacks().map(|(limit, need, sighting)| {
                let domain = domain.name.to_string();
                (Sign::Lack { domain, limit: limit.into(), need: need.clone() }, sighting)
            })
        });
        let unknown = [
            (&metrics.unknown_domain, Sign::UnknownDomain as fn(String) -> Sign),
            (&metrics.unknown_meter, Sign::UnknownMeter),
            (&metrics.unknown_endpoint, Sign::UnknownEndpoint),
            (&metrics.unknown_tier, Sign::UnknownTier),
            (&metrics.method_missing, Sign::MethodMissing),
        ];
        let unknown = unknown.into_iter().flat_map(|(names, sign)| {
            let heaviest =
                names.sightings().into_iter().k_largest_by_key(MAX_NAMES, |(_, it)| it.calls);
            heaviest.map(move |(name, sighting)| (sign(name), sighting))
        });
        let failures = [
            (Sign::DecidedWithoutRedis, &metrics.without_store),
            (Sign::WrongToken, &metrics.unauthenticated.symptom),
            (Sign::InvalidCall, &metrics.invalid.symptom),
            (Sign::Shed, &metrics.shed.symptom),
        ];
        let failures = failures.into_iter().filter_map(|(sign, it)| Some((sign, it.sighting()?)));
        let idle = metrics.activity.idle_for().zip(since_call).map(|(one, other)| one.max(other));
        let problem = |Problem { file, line, cause, suggestion }: &Problem| {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            (format!("`{}{line}`: {cause}", file.display()), suggestion.clone())
        };
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let names = domains.iter().map(|domain| lowercase(domain.name()).into_owned());
        Self {
            id: id.into(),
            name: format!("{host} (process {})", std::process::id()),
            version: env!("CARGO_PKG_VERSION").into(),
            policy: active.is_loaded.then(|| fingerprint.into()),
            domains: names.k_smallest(MAX_DOMAINS).collect(),
            problems: metrics
                .policy_problems
                .lock()
                .iter()
                .take(MAX_PROBLEMS)
                .map(problem)
                .collect(),
            tokens_problem: None,
            signs: failures.chain(lacks).chain(unknown).take(MAX_SIGNS).collect(),
            idle_millis: idle.map(|idle| idle.as_millis() as Millis),
            history,
        }
    }

    /// Says whether a report is that of another replica of this service. Other services may use the
    /// same Redis.
    pub fn is_peer(&self, other: &Self) -> bool {
        let shares_domain = self.domains.iter().any(|name| other.domains.contains(name));
        self.id != other.id
            && (shares_domain || self.domains.is_empty() || other.domains.is_empty())
    }
}

/// Finds what the reports of all replicas show together.
pub fn findings(reports: &[ReplicaReport]) -> Vec<Finding> {
    let mut signs: BTreeMap<&Sign, Sighting> = BTreeMap::new();
    for (sign, sighting) in reports.iter().flat_map(|report| &report.signs) {
        signs.entry(sign).and_modify(|sum| *sum = sum.and(*sighting)).or_insert(*sighting);
    }
    let signs = signs.into_iter().map(|(sign, sighting)| of_sign(sign, sighting));
    let policies = not_loaded(reports).into_iter().chain(different_policies(reports));
    policies.chain(tokens_not_loaded(reports)).chain(signs).chain(no_traffic(reports)).collect()
}

fn names<'a>(reports: impl IntoIterator<Item = &'a ReplicaReport>) -> String {
    reports.into_iter().map(|report| &report.name).join(", ")
}

fn not_loaded(reports: &[ReplicaReport]) -> Vec<Finding> {
    let mut by_problem: BTreeMap<_, Vec<&ReplicaReport>> = BTreeMap::new();
    let waiting =
        ("none has come yet".to_owned(), "check the xDS server; the log says more".to_owned());
    for report in reports {
        let is_waiting = report.policy.is_none() && report.problems.is_empty();
        for problem in report.problems.iter().chain(is_waiting.then_some(&waiting)) {
            by_problem.entry((problem, report.policy.is_some())).or_default().push(report);
        }
    }
    let findings = by_problem.into_iter().map(|(((cause, suggestion), has_old), failed)| {
        let place =
            if reports.len() > 1 { format!(" on {}", names(failed)) } else { String::new() };
        let effect = if has_old { "an older one is in force" } else { "calls fail" };
        let summary = format!("The policy did not load{place}, so {effect}: {cause}.");
        Finding::new(
            Severity::Fault,
            "policy-not-loaded",
            summary,
            format!("Mend it: {suggestion}"),
        )
    });
    findings.collect()
}

fn tokens_not_loaded(reports: &[ReplicaReport]) -> impl Iterator<Item = Finding> {
    reports.iter().filter_map(|report| {
        let place = if reports.len() > 1 { format!(" on {}", report.name) } else { String::new() };
        let cause = report.tokens_problem.as_ref()?;
        let summary = format!(
            "The admin tokens did not load{place}, so the last good ones are in force: {cause}."
        );
        let remedy = "Mend the file. A token that you have taken out of it works until then.";
        Some(Finding::new(Severity::Fault, "tokens-not-loaded", summary, remedy))
    })
}

fn different_policies(reports: &[ReplicaReport]) -> Option<Finding> {
    let loaded = reports.iter().filter_map(|report| Some((report.policy.as_deref()?, report)));
    let by_policy = Some(loaded.into_group_map()).filter(|groups| groups.len() > 1)?;
    let groups = by_policy.into_iter().sorted_by_key(|(policy, _)| *policy);
    let groups = groups.map(|(policy, reports)| format!("`{policy}` on {}", names(reports)));
    let summary = format!(
        "Replicas have different policies, so a call's limits depend on where it lands: {}.",
        groups.format("; ")
    );
    let remedy =
        "Give all replicas the same files and flags. During a rollout, wait until it is done.";
    Some(Finding::new(Severity::Fault, "policies-differ", summary, remedy))
}

fn of_sign(sign: &Sign, Sighting { calls, millis_ago }: Sighting) -> Finding {
    let severity = if millis_ago < RECENT { Severity::Fault } else { Severity::Warning };
    let finding = |check, summary: String, remedy: &str| {
        let calls = counted(calls, "call");
        let ago = duration(millis_ago);
        Finding::new(severity, check, format!("{summary}: {calls}, the last {ago} ago."), remedy)
    };
    match sign {
        Sign::Lack { domain, limit, need } => {
            let (check, remedy) = match need {
                Need::Lease => (
                    "lease-missing",
                    "Send a `lease` with each such call, and `release` it when the work ends. Or \
                     narrow the limit with `endpoint` or `match` to the calls that have one."
                        .to_owned(),
                ),
                Need::Report => (
                    "lease-missing",
                    "Send a `lease` with each such call, and `release` it with the response's \
                     `status`. Forward auth cannot do that."
                        .to_owned(),
                ),
                Need::Identity => (
                    "identity-missing",
                    "Have the gateway send the client's IP address as `remote_address`. If the \
                     limit is meant for all clients together, move it to `shared`."
                        .to_owned(),
                ),
                Need::Attributes(names) => (
                    "attribute-missing",
                    format!(
                        "Have the gateway or the caller send `{}`. If only some calls have it, add \
                         `match: {{ {}: '*' }}` to the limit.",
                        names.join("` and `"),
                        names.join(": '*', "),
                    ),
                ),
            };
            finding(check, format!("Calls lack {}", need.describe(limit)), &remedy)
                .in_domain(domain)
        }
        Sign::UnknownDomain(name) => finding(
            "unknown-domain",
            format!("Calls name the domain `{name}`, which no policy has, so they are not limited"),
            "Correct the domain in the gateway or the caller, or add a policy for it.",
        ),
        Sign::UnknownMeter(name) => finding(
            "unknown-meter",
            format!("Calls name the meter `{name}`, which the policy lacks, so no limit counts it"),
            "Correct the meter in the caller, or give a limit that `meter`. If it is only for \
             `weir usage`, name it under `meters`.",
        ),
        Sign::UnknownEndpoint(name) => finding(
            "unknown-endpoint",
            format!(
                "Calls name the endpoint `{name}`, which their policy lacks, so they meet no \
                 endpoint's limits"
            ),
            "Correct the endpoint in the gateway or the caller, or add it to `endpoints`.",
        ),
        Sign::UnknownTier(name) => finding(
            "unknown-tier",
            format!(
                "Calls bring the tier `{name}`, which their policy lacks, so they get the default one"
            ),
            "Correct the tier in the gateway or the caller, or add it to `tiers`.",
        ),
        Sign::MethodMissing(name) => finding(
            "method-missing",
            format!(
                "Calls have the path of the endpoint `{name}` but no `method`, so they escape its \
                 limits"
            ),
            "Have the gateway or the caller send `method`, or take the method off that pattern.",
        ),
        Sign::WrongToken => finding(
            "caller-token",
            "Calls lack the callers' token or have a wrong one, so they get an error, which a \
             gateway may let through"
                .into(),
            "Have each gateway and caller send a value of --caller-token in the `Weir-Token` header.",
        ),
        Sign::InvalidCall => finding(
            "invalid-calls",
            "Calls are not valid, so they get an error, which a gateway may let through".into(),
            "The error names the cause. Look for it in the log of the gateway or the caller.",
        ),
        Sign::Shed => finding(
            "overloaded",
            "Weir was overloaded, so calls got an error, which a gateway may let through".into(),
            "Add replicas or cores, and check that callers' deadlines are not too short.",
        ),
        Sign::DecidedWithoutRedis => finding(
            "redis-slow",
            "Redis was too slow or away, so calls were decided without it".into(),
            "Look at Redis's CPU, its `SLOWLOG` and the network to it. The log has each failure's cause.",
        ),
    }
}

/// Warns of the replicas that the heartbeat counts, but that have published no report.
pub fn unchecked(count: usize) -> Option<Finding> {
    let summary = format!(
        "{} could not be checked, for lack of a report. Version 0.1 publishes none.",
        counted(count as u64, "replica"),
    );
    let remedy = "Finish the upgrade, and run this again. A replica that has just started or \
                  stopped is counted rightly within a few seconds.";
    (count > 0).then(|| Finding::new(Severity::Warning, "replicas-unchecked", summary, remedy))
}

fn no_traffic(reports: &[ReplicaReport]) -> Option<Finding> {
    let idle = reports.iter().filter_map(|report| report.idle_millis).min();
    let summary = match idle {
        None => "Weir has decided no call of a gateway or a service since it started.".to_owned(),
        Some(idle @ QUIET..) => {
            format!("Weir has decided no call of a gateway or a service for {}.", duration(idle))
        }
        Some(_) => return None,
    };
    let remedy = "A gateway that cannot reach Weir may let everything through. Check its address for \
                  Weir, its domain and any callers' token. Then send a request through the \
                  gateway, since `weir check` does not count.";
    Some(Finding::new(Severity::Fault, "no-traffic", summary, remedy))
}
