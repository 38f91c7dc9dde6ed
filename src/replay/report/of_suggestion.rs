//! Lays out the report of `weir suggest`.

use super::{
    Column::{Figure, Name, Refusals, Text},
    LogReport, ReportTable, Total,
    of_replay::{calls_total, unreadable},
};
use crate::replay::{
    peaks::Percentiles,
    suggest::{CohortStats, Suggestion},
    words::{number, share},
};

const MEASURES: &str = "The usual hour is the median of those in which a client calls, and the \
                        burst is its most in any 60 seconds.";

impl<'a> LogReport<'a> {
    pub fn of_suggestion(suggestion: &'a Suggestion) -> Self {
        let Suggestion { counts, others, set_apart, replay, .. } = suggestion;
        let apart_calls = counts.requests - others.requests;
        let apart_refused = counts.limited - others.limited;
        let totals = vec![
            calls_total(replay),
            Total {
                label: "Clients set apart",
                figure: number(set_apart.len() as u64),
                detail: format!("with {} of calls", share(apart_calls, counts.requests)),
            },
            Total {
                label: "Refused, of those",
                figure: number(apart_refused),
                detail: format!("{} of their calls", share(apart_refused, apart_calls)),
            },
            Total {
                label: "Refused, of everyone else",
                figure: number(others.limited),
                detail: format!("{} of their calls", share(others.limited, others.requests)),
            },
        ];
        Self {
            title: "Suggested limits",
            verdict: suggestion.verdict(),
            totals,
            lead: vec![limits(suggestion), apart(suggestion)],
            details: vec![
                groups("By tier", "Tier", &suggestion.tiers),
                groups("By endpoint", "Endpoint", &suggestion.endpoints),
                busiest(suggestion),
                unreadable(replay),
            ],
            findings: replay,
            policy: Some(&suggestion.policy),
        }
    }
}

fn limits(suggestion: &Suggestion) -> ReportTable {
    let rows = suggestion.limits.iter().map(|row| {
        let tier = row.tier.clone().unwrap_or_else(|| "(all)".to_owned());
        [tier, row.name.clone(), row.sentence.clone()]
    });
    let headroom = suggestion.headroom_percent;
    ReportTable::new("Limits", [Name("Tier"), Text("Limit"), Text("Allows")], rows).about(format!(
        "Each is at least {headroom}% above the peak of the busiest client that is not set apart."
    ))
}

fn apart(suggestion: &Suggestion) -> ReportTable {
    let rows = suggestion.set_apart.iter().map(|row| {
        let [calls, refused] = [row.counts.requests, row.counts.limited].map(number);
        let share = share(row.counts.limited, row.counts.requests);
        [row.client.clone(), row.among.clone(), calls, refused, share, row.reason()]
    });
    let columns = [
        Name("Client"),
        Text("Among"),
        Figure("Calls"),
        Refusals("Refused"),
        Figure("Share"),
        Text("Peak"),
    ];
    ReportTable::new("Set apart", columns, rows)
        .about("These do not set the limits. If one is a good customer, name it with --keep.")
        .shortened()
}

fn groups(title: &'static str, subject: &'static str, groups: &[CohortStats]) -> ReportTable {
    let rows = groups.iter().filter(|group| group.clients > 0).map(|group| {
        let spread =
            |Percentiles { median, p95, p99, max }| [median, p95, p99, max].map(number).join(" / ");
        let [usual, peak, burst] = [group.usual_hour, group.peak_hour, group.burst].map(spread);
        let name = group.pattern.as_ref().unwrap_or(&group.name).clone();
        [name, number(group.clients as u64), number(group.requests), usual, peak, burst]
    });
    let columns = [
        Name(subject),
        Figure("Clients"),
        Figure("Calls"),
        Figure("Usual hour"),
        Figure("Peak hour"),
        Figure("Burst"),
    ];
    ReportTable::new(title, columns, rows)
        .about("Median / p95 / p99 / max of the clients that are not set apart.")
}

fn busiest(suggestion: &Suggestion) -> ReportTable {
    let rows = suggestion.clients.iter().map(|row| {
        let [calls, usual, peak, burst] =
            [row.requests, row.usual_hour, row.peak_hour, row.burst].map(number);
        [row.client.clone(), row.tier.clone(), calls, usual, peak, burst]
    });
    let columns = [
        Name("Client"),
        Text("Tier"),
        Figure("Calls"),
        Figure("Usual hour"),
        Figure("Peak hour"),
        Figure("Burst"),
    ];
    ReportTable::new("Busiest of the other clients", columns, rows).about(MEASURES)
}
