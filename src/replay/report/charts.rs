//! Draws the page's charts. They are plain elements, so they fit any width and their text is sharp.

use itertools::Itertools;

use super::markup::{card, escape};
use crate::{
    limit::Period,
    replay::{
        counts::CallCounts,
        findings::{Findings, LimitFindings},
        peaks::Peaks,
        words::{amount_of, counted, number, printable},
    },
};

const MAX_LABELS: u64 = 7;
/// The labels of a time axis are one of these numbers of seconds apart.
const LABEL_GAPS: [u64; 14] =
    [1, 5, 15, 30, 60, 300, 900, 1_800, 3_600, 10_800, 21_600, 43_200, 86_400, 172_800];
const MAX_PEAK_CHARTS: usize = 8;
const MAX_PEAK_ROWS: usize = 6;
/// The limit is marked this far along a client's bar, in percent.
const LIMIT_AT: f64 = 70.0;

/// Draws calls and refusals over time.
pub fn traffic(findings: &Findings) -> String {
    let CallCounts { limited, shadow, .. } = findings.counts;
    let legend = [
        ("allowed", "Allowed", 1),
        ("shadow", "In shadow", shadow),
        ("refused", "Refused", limited),
    ];
    let legend = legend.iter().filter(|(.., count)| *count > 0);
    let legend = legend.map(|(class, name, _)| format!(r#"<li class="{class}">{name}</li>"#));
    let mut body = format!(r#"<ul class="legend">{}</ul>"#, legend.format(""));
    body += &plot(findings, "Calls", true);
    if findings.counts.refusals() > 0 {
        // On the scale of all calls, a few refusals cannot be seen.
        body += "<h3>Refusals alone</h3>";
        body += &plot(findings, "Refusals", false);
    }
    body += &time_axis(findings);
    let step = Period::Fixed(findings.timeline.step_seconds * 1000).with_count();
    card("traffic", "Traffic and refusals", &format!("Each column is {step}, in UTC."), &body)
}

/// Draws a stacked column for each step of the timeline.
fn plot(findings: &Findings, what: &str, with_allowed: bool) -> String {
    let steps = &findings.timeline.steps;
    let height =
        |counts: &CallCounts| if with_allowed { counts.requests } else { counts.refusals() };
    let highest = steps.iter().map(height).max().unwrap_or(0);
    let lines = if with_allowed { 4 } else { 2 };
    let gap = round_gap(highest.div_ceil(lines));
    let top = highest.next_multiple_of(gap).max(gap);
    let percent = |count: u64| 100.0 * count as f64 / top as f64;

    let grid = (0..=top / gap).map(|line| {
        format!(
            r#"<span style="bottom:{:.2}%">{}</span>"#,
            percent(line * gap),
            compact(line * gap)
        )
    });
    let columns = steps.iter().enumerate().map(|(step, counts)| {
        let parts = [
            ("refused", "Refused", counts.limited),
            ("shadow", "In shadow", counts.shadow),
            ("allowed", "Allowed", counts.requests - counts.refusals()),
        ];
        let parts = parts.iter().filter(|(.., count)| *count > 0);
        let bars = parts.clone().filter(|(class, ..)| with_allowed || *class != "allowed");
        let bars = bars.map(|(class, _, count)| {
            format!(r#"<i class="{class}" style="height:{:.2}%"></i>"#, percent(*count))
        });
        let figures = parts.map(|(class, name, count)| {
            format!(r#"<span class="{class}">{name}<b>{}</b></span>"#, number(*count))
        });
        let side = if step < steps.len() / 2 { "left" } else { "right" };
        format!(
            r#"<div>{}<p class="tip {side}"><b>{}</b>{}</p></div>"#,
            bars.format(""),
            findings.timeline.label(step),
            figures.format(""),
        )
    });
    format!(
        r#"<div class="plot {}" role="img" aria-label="{what} over time, at most {} in a column"><div class="grid">{}</div><div class="columns">{}</div></div>"#,
        what.to_lowercase(),
        number(highest),
        grid.format(""),
        columns.format("\n"),
    )
}

/// Rounds the gap between grid lines up to 1, 2 or 5 times a power of ten.
fn round_gap(least: u64) -> u64 {
    let power = 10_u64.pow(least.max(1).ilog10());
    [1, 2, 5]
        .map(|factor| factor * power)
        .into_iter()
        .find(|&gap| gap >= least)
        .unwrap_or(10 * power)
}

/// Writes a count in short, as in `1.5k`.
fn compact(count: u64) -> String {
    match count {
        ..1_000 => count.to_string(),
        1_000..1_000_000 => format!("{}k", count as f64 / 1e3),
        _ => format!("{}M", count as f64 / 1e6),
    }
}

fn time_axis(findings: &Findings) -> String {
    let timeline = &findings.timeline;
    let count = timeline.steps.len();
    let step = timeline.step_seconds;
    let least = (count as u64 * step).div_ceil(MAX_LABELS);
    let gap = LABEL_GAPS.into_iter().find(|&gap| gap >= least && gap.is_multiple_of(step));
    let gap = gap.unwrap_or(least.next_multiple_of(step.max(86_400)));
    let labels = (0..count).filter_map(|index| {
        let start = timeline.start_of(index);
        let seconds = start.as_second() as u64;
        let format = match gap {
            ..60 => "%H:%M:%S",
            2_592_000.. => "%b %Y",
            _ if seconds.is_multiple_of(86_400) => "%-d %b",
            _ => "%H:%M",
        };
        let left = 100.0 * index as f64 / count as f64;
        let label =
            || format!(r#"<span style="left:{left:.2}%">{}</span>"#, start.strftime(format));
        seconds.is_multiple_of(gap).then(label)
    });
    format!(r#"<div class="axis">{}</div>"#, labels.format(""))
}

/// Draws the clients' peaks against each limit, or nothing if no limit has any.
pub fn peaks(findings: &Findings) -> String {
    let limits = findings.limits.iter().filter_map(|limit| Some((limit, limit.peaks.as_ref()?)));
    let left_out = limits.clone().count().saturating_sub(MAX_PEAK_CHARTS) as u64;
    let charts =
        limits.take(MAX_PEAK_CHARTS).map(|(limit, peaks)| peaks_of_limit(limit, peaks)).join("");
    if charts.is_empty() {
        return charts;
    }
    let about = "The most that each client asked of one counter, with what was refused.";
    let footnote = match left_out {
        0 => String::new(),
        more => format!(r#"<p class="footnote">--json has {} more.</p>"#, number(more)),
    };
    card(
        "",
        "Clients' peaks against the limit",
        about,
        &format!(r#"<div class="peaks">{charts}</div>{footnote}"#),
    )
}

fn peaks_of_limit(
    limit: &LimitFindings,
    Peaks { size, notation, clients, spread, highest }: &Peaks,
) -> String {
    let row = |class: &str, name: &str, peak: u64| {
        let width = (LIMIT_AT * peak as f64 / (*size).max(1) as f64).min(100.0);
        let over = if peak > *size { " refused" } else { "" };
        let cut = if width == 100.0 { " cut" } else { "" };
        format!(
            r#"<li class="{class}{over}{cut}"><span title="{name}">{name}</span><div><i style="width:{width:.1}%"></i></div><b>{}</b></li>"#,
            escape(&amount_of(peak, notation)),
            name = escape(&printable(name)),
        )
    };
    let named = highest.iter().take(MAX_PEAK_ROWS).map(|top| row("allowed", &top.client, top.peak));
    let ranks = [("p95 client", spread.p95), ("Median client", spread.median)];
    let ranks = ranks.iter().filter(|_| *clients > MAX_PEAK_ROWS);
    let ranks = ranks.map(|(name, peak)| row("rank", name, *peak));
    let [name, from, sentence] =
        [&limit.name, &limit.from, &limit.sentence].map(|text| escape(&printable(text)));
    format!(
        r#"<figure style="--limit:{LIMIT_AT}%"><figcaption><h3>{name} <span class="badge">{from}</span></h3><p class="detail">{sentence} · {}</p></figcaption><ul><li class="scale"><span></span><div><em>limit {}</em></div></li>{}</ul></figure>"#,
        counted(*clients as u64, "client"),
        escape(&amount_of(*size, notation)),
        named.chain(ranks).format("\n"),
    )
}
