//! The report of a replay.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{
    Column::{Figure, Name, Refusals, Text, Time},
    Report, Table, Total, counted, minute, number, share,
};
use crate::{
    limit::Period,
    replay::{
        Findings,
        findings::{Change, ClientRow, Place},
        tally::Counts,
    },
};

const SHADOW: &str = "In shadow";
const WORST_STEPS: usize = 5;

impl<'a> Report<'a> {
    pub fn of_replay(findings: &'a Findings) -> Self {
        let changes = findings.against.iter().flat_map(|against| {
            [
                changes("Newly refused", &against.newly_limited),
                changes("Newly let in", &against.newly_allowed),
            ]
        });
        let lead = changes.chain([limits(findings), worst_hit(findings)]);
        let details = [
            places("By endpoint", "Endpoint", &findings.endpoints),
            places("By tier", "Tier", &findings.tiers),
            worst_times(findings),
            unexercised(findings),
            unreadable(findings),
        ];
        let plain = |table: Table| table.without(SHADOW, findings.counts.shadow == 0);
        Self {
            title: "What this policy would refuse",
            verdict: verdict(findings),
            totals: totals(findings),
            lead: lead.map(plain).collect(),
            details: details.map(plain).into(),
            findings,
            policy: None,
        }
    }
}

fn verdict(findings: &Findings) -> String {
    let Counts { requests, limited, shadow } = findings.counts;
    let (calls, clients) = (counted(requests, "call"), counted(findings.clients as u64, "client"));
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
        let [refused, allowed] = [&against.newly_limited, &against.newly_allowed].map(|it| {
            let (calls, clients) = (counted(it.requests, "call"), it.clients as u64);
            if clients == 0 {
                "none".into()
            } else {
                format!("{calls} of {}", counted(clients, "client"))
            }
        });
        let before = number(against.limited);
        format!("The old one refuses {before}. Newly refused: {refused}. Newly let in: {allowed}.")
    }));
    sentences.join(" ")
}

fn totals(findings: &Findings) -> Vec<Total> {
    let Counts { requests, limited, shadow } = findings.counts;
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

/// Calls, refused, their share, and in shadow.
fn figures(counts: &Counts) -> [String; 4] {
    let Counts { requests, limited, shadow } = *counts;
    [number(requests), number(limited), share(limited, requests), number(shadow)]
}

fn or_dash(text: &Option<String>) -> String {
    text.clone().unwrap_or_else(|| "-".to_owned())
}

fn limits(findings: &Findings) -> Table {
    let rows = findings.limits.iter().map(|it| {
        let [calls, refused, _, shadow] = figures(&it.counts);
        let clients = number(it.clients_limited as u64);
        [it.name.clone(), it.from.clone(), calls, refused, shadow, clients, it.sentence.clone()]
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
    Table::new("By limit", columns, rows).shortened()
}

fn worst_hit(findings: &Findings) -> Table {
    let rows = findings.worst_hit.iter().map(|it| {
        let [calls, refused, share, shadow] = figures(&it.counts);
        let [first, last] = [it.first_refused, it.last_refused].map(|it| or_dash(&it.map(minute)));
        let [tier, limit] = [&it.tier, &it.limit].map(or_dash);
        [it.client.clone(), tier, calls, refused, share, shadow, limit, first, last]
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
    Table::new("Worst hit", columns, rows).top_of(findings.clients_hit)
}

fn changes(title: &'static str, change: &Change) -> Table {
    let rows = change.most.iter().map(|it| {
        let ClientRow { client, tier, counts, .. } = &it.client;
        let [calls, changed, before, now] =
            [counts.requests, it.changed, it.limited_before, counts.limited].map(number);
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
    Table::new(title, columns, rows).top_of(change.clients)
}

fn breakdown(
    title: &'static str,
    subject: super::Column,
    rows: impl Iterator<Item = (String, Counts)>,
) -> Table {
    let rows = rows.map(|(name, counts)| {
        let [calls, refused, share, shadow] = figures(&counts);
        [name, calls, refused, share, shadow]
    });
    let columns = [subject, Figure("Calls"), Refusals("Refused"), Figure("Share"), Figure(SHADOW)];
    Table::new(title, columns, rows).shortened()
}

fn places(title: &'static str, subject: &'static str, places: &[Place]) -> Table {
    let has_names = places.iter().any(|place| place.name.is_some());
    let name = |place: &Place| place.name.clone().unwrap_or_else(|| "(none)".to_owned());
    let rows = places.iter().filter(|_| has_names).map(|place| (name(place), place.counts));
    breakdown(title, Name(subject), rows)
}

fn worst_times(findings: &Findings) -> Table {
    let timeline = &findings.timeline;
    let steps = timeline.steps.iter().enumerate().filter(|(_, it)| it.refusals() > 0);
    let worst = steps.k_smallest_by_key(WORST_STEPS, |&(step, it)| (Reverse(it.refusals()), step));
    let rows = worst.map(|(step, &counts)| (step_name(findings, step), counts));
    let step = Period::Fixed(timeline.step_seconds * 1000).with_count();
    breakdown("Worst times", Time("From"), rows).about(format!("Stretches of {step}, in UTC."))
}

pub fn step_name(findings: &Findings, step: usize) -> String {
    let start = findings.timeline.start_of(step);
    let has_seconds = findings.timeline.step_seconds < 60;
    if has_seconds { start.strftime("%Y-%m-%d %H:%M:%S").to_string() } else { minute(start) }
}

fn unexercised(findings: &Findings) -> Table {
    let rows = findings.unexercised.iter();
    let rows = rows.map(|it| [it.limit.clone(), it.from.clone(), it.reason.clone()]);
    let columns = [Name("Limit"), Text("From"), Text("Why")];
    Table::new("Limits that this log cannot exercise", columns, rows).shortened()
}

pub fn unreadable(findings: &Findings) -> Table {
    let rows = findings.log.first_unreadable.iter();
    let rows =
        rows.map(|it| [format!("{}:{}", it.file, it.line), it.cause.clone(), it.text.clone()]);
    let count = counted(findings.log.unreadable, "line");
    Table::new("Unreadable lines", [Name("Line"), Text("Why"), Text("Text")], rows)
        .about(format!("{count} in all. What could be a key is masked."))
}
