//! Lays out the report of `weir replay`.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{
    Column::{Figure, Name, Refusals, Text, Time},
    LogReport, ReportTable, Total,
};
use crate::{
    limit::Period,
    replay::{
        counts::CallCounts,
        findings::{ChangedCalls, ClientFindings, Findings, NamedCounts},
        words::{counted, minute, number, share},
    },
};

const SHADOW: &str = "In shadow";
const WORST_STEPS: usize = 5;

impl<'a> LogReport<'a> {
    pub fn of_replay(findings: &'a Findings) -> Self {
        let changes = findings.against.iter().flat_map(|against| {
            [
                changes("Newly refused", &against.newly_limited),
                changes("Newly let in", &against.newly_allowed),
            ]
        });
        let lead = changes.chain([limits(findings), worst_hit(findings)]);
        let details = [
            by_name("By endpoint", "Endpoint", &findings.endpoints),
            by_name("By tier", "Tier", &findings.tiers),
            worst_times(findings),
            unexercised(findings),
            unreadable(findings),
        ];
        let trimmed = |table: ReportTable| table.without(SHADOW, findings.counts.shadow == 0);
        Self {
            title: "What this policy would refuse",
            verdict: verdict(findings),
            totals: totals(findings),
            lead: lead.map(trimmed).collect(),
            details: details.map(trimmed).into(),
            findings,
            policy: None,
        }
    }
}

/// Sums up the findings in a few sentences.
fn verdict(findings: &Findings) -> String {
    let CallCounts { requests, limited, shadow } = findings.counts;
    let calls = counted(requests, "call");
    let clients = counted(findings.clients as u64, "client");
    let mut sentences = vec![match limited {
        0 => format!("This policy refuses none of {calls} from {clients}."),
        _ => format!(
            "This policy refuses {} of {calls} ({}), from {} of {clients}.",
            number(limited),
            share(limited, requests),
            number(findings.clients_limited as u64),
        ),
    }];
    sentences.extend((shadow > 0).then(|| {
        let share = share(shadow, requests);
        format!("Limits in shadow would refuse {} ({share}).", counted(shadow, "call"))
    }));
    sentences.extend((findings.delayed > 0).then(|| {
        let longest = findings.longest_delay_ms as f64 / 1000.0;
        format!("A pace holds {}, for up to {longest} s.", counted(findings.delayed, "call"))
    }));
    sentences.extend(findings.against.as_ref().map(|against| {
        let [refused, allowed] = [&against.newly_limited, &against.newly_allowed].map(|change| {
            let calls = counted(change.requests, "call");
            match change.clients {
                0 => "none".into(),
                clients => format!("{calls} of {}", counted(clients as u64, "client")),
            }
        });
        let before = number(against.limited);
        format!("The old one refuses {before}. Newly refused: {refused}. Newly let in: {allowed}.")
    }));
    sentences.join(" ")
}

fn totals(findings: &Findings) -> Vec<Total> {
    let CallCounts { requests, limited, shadow } = findings.counts;
    let of_calls = |label, count| Total {
        label,
        figure: number(count),
        detail: format!("{} of calls", share(count, requests)),
    };
    let clients_limited = findings.clients_limited as u64;
    let mut totals = vec![
        calls_total(findings),
        of_calls("Refused", limited),
        Total {
            label: "Clients refused",
            figure: number(clients_limited),
            detail: format!("{} of clients", share(clients_limited, findings.clients as u64)),
        },
    ];
    totals.extend((shadow > 0).then(|| of_calls("Refused in shadow", shadow)));
    if let Some(against) = &findings.against {
        totals.push(of_calls("Newly refused", against.newly_limited.requests));
        totals.push(of_calls("Newly let in", against.newly_allowed.requests));
    }
    totals
}

pub fn calls_total(findings: &Findings) -> Total {
    Total {
        label: "Calls",
        figure: number(findings.counts.requests),
        detail: format!("from {}", counted(findings.clients as u64, "client")),
    }
}

/// Writes the calls, the refused calls, their share, and the calls that were refused in shadow.
fn figures(counts: &CallCounts) -> [String; 4] {
    let CallCounts { requests, limited, shadow } = *counts;
    [number(requests), number(limited), share(limited, requests), number(shadow)]
}

fn or_dash(text: &Option<String>) -> String {
    text.clone().unwrap_or_else(|| "-".to_owned())
}

fn limits(findings: &Findings) -> ReportTable {
    let rows = findings.limits.iter().map(|row| {
        let [calls, refused, _, shadow] = figures(&row.counts);
        let clients = number(row.clients_limited as u64);
        [row.name.clone(), row.from.clone(), calls, refused, shadow, clients, row.sentence.clone()]
    });
    let columns = [
        Name("Limit"),
        Text("From"),
        Figure("Calls"),
        Refusals("Refused"),
        Figure(SHADOW),
        Figure("Clients hit"),
        Text("Rule"),
    ];
    ReportTable::new("By limit", columns, rows).shortened()
}

fn worst_hit(findings: &Findings) -> ReportTable {
    let rows = findings.worst_hit.iter().map(|row| {
        let [calls, refused, share, shadow] = figures(&row.counts);
        let [first, last] =
            [row.first_refused, row.last_refused].map(|time| or_dash(&time.map(minute)));
        let [tier, limit] = [&row.tier, &row.limit].map(or_dash);
        [row.client.clone(), tier, calls, refused, share, shadow, limit, first, last]
    });
    let columns = [
        Name("Client"),
        Text("Tier"),
        Figure("Calls"),
        Refusals("Refused"),
        Figure("Share"),
        Figure(SHADOW),
        Text("Mostly by"),
        Time("First"),
        Time("Last"),
    ];
    ReportTable::new("Worst hit", columns, rows).top_of(findings.clients_hit)
}

fn changes(title: &'static str, change: &ChangedCalls) -> ReportTable {
    let rows = change.most.iter().map(|row| {
        let ClientFindings { client, tier, counts, .. } = &row.client;
        let [calls, changed, before, now] =
            [counts.requests, row.changed, row.limited_before, counts.limited].map(number);
        [client.clone(), or_dash(tier), calls, changed, before, now]
    });
    let columns = [
        Name("Client"),
        Text("Tier"),
        Figure("Calls"),
        Figure(title),
        Figure("Refused before"),
        Refusals("Refused now"),
    ];
    ReportTable::new(title, columns, rows).top_of(change.clients)
}

/// Makes a table of calls and refusals, by whatever `subject` names.
fn breakdown(
    title: &'static str,
    subject: super::Column,
    rows: impl Iterator<Item = (String, CallCounts)>,
) -> ReportTable {
    let rows = rows.map(|(name, counts)| {
        let [calls, refused, share, shadow] = figures(&counts);
        [name, calls, refused, share, shadow]
    });
    let columns = [subject, Figure("Calls"), Refusals("Refused"), Figure("Share"), Figure(SHADOW)];
    ReportTable::new(title, columns, rows).shortened()
}

fn by_name(title: &'static str, subject: &'static str, groups: &[NamedCounts]) -> ReportTable {
    let has_names = groups.iter().any(|group| group.name.is_some());
    let name = |group: &NamedCounts| group.name.clone().unwrap_or_else(|| "(none)".to_owned());
    let rows = groups.iter().filter(|_| has_names).map(|group| (name(group), group.counts));
    breakdown(title, Name(subject), rows)
}

fn worst_times(findings: &Findings) -> ReportTable {
    let timeline = &findings.timeline;
    let steps = timeline.steps.iter().enumerate().filter(|(_, counts)| counts.refusals() > 0);
    let worst =
        steps.k_smallest_by_key(WORST_STEPS, |&(step, counts)| (Reverse(counts.refusals()), step));
    let rows = worst.map(|(step, &counts)| (timeline.label(step), counts));
    let step = Period::Fixed(timeline.step_seconds * 1000).with_count();
    breakdown("Worst times", Time("From"), rows).about(format!("Stretches of {step}, in UTC."))
}

fn unexercised(findings: &Findings) -> ReportTable {
    let rows = findings.unexercised.iter();
    let rows = rows.map(|row| [row.limit.clone(), row.from.clone(), row.reason.clone()]);
    let columns = [Name("Limit"), Text("From"), Text("Why")];
    ReportTable::new("Limits that this log cannot exercise", columns, rows).shortened()
}

pub fn unreadable(findings: &Findings) -> ReportTable {
    let rows = findings.log.first_unreadable.iter();
    let rows =
        rows.map(|row| [format!("{}:{}", row.file, row.line), row.cause.clone(), row.text.clone()]);
    let count = counted(findings.log.unreadable, "line");
    ReportTable::new("Unreadable lines", [Name("Line"), Text("Why"), Text("Text")], rows)
        .about(format!("{count} in all. What could be a key is masked."))
}
