//! Writes a report as one page that loads nothing and runs no script.

use itertools::Itertools;

use super::{
    Column, LogReport, ReportTable, Total, charts,
    markup::{card, escape},
};

const THEME: &str = include_str!("../../../console/src/styles/theme.css");
const STYLE: &str = include_str!("report.css");
const LOGO: &str = include_str!("../../../console/src/images/logo.svg");
/// A table with at most this many columns, none of them text, takes half of the page's width.
const NARROW_COLUMNS: usize = 5;

impl LogReport<'_> {
    /// Every page begins with this.
    pub const HTML_START: &'static str = "<!doctype html>";

    pub fn html(&self) -> String {
        let [title, source, verdict] = [self.title, &self.source(), &self.verdict].map(escape);
        let formats = self.formats().iter().map(|line| escape(line)).join("<br>");
        let totals = self.totals.iter().map(total).join("");
        let notes = self.findings.notes.iter();
        let notes = notes.map(|note| format!(r#"<p class="note">{}</p>"#, escape(note))).join("");
        let [lead, details] = [&self.lead, &self.details]
            .map(|tables| tables.iter().filter(|table| !table.rows.is_empty()).map(table).join(""));
        let traffic = charts::traffic(self.findings);
        let peaks = charts::peaks(self.findings);
        let policy = self.policy.map_or(String::new(), |policy| {
            let body = format!(r#"<pre tabindex="0"><code>{}</code></pre>"#, yaml(policy));
            card("", "The policy", "Save it as weir.yaml.", &body)
        });
        format!(
            r#"{start}
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title} · Weir</title>
<style>{THEME}{STYLE}</style>
<main>
<header class="top"><p class="brand">{LOGO}Weir</p><h1>{title}</h1><p class="muted">{formats}</p><p class="muted">{source}</p></header>
<section class="card summary"><p class="verdict">{verdict}</p><dl class="totals">{totals}</dl></section>
{notes}{traffic}{lead}{peaks}{details}{policy}</main>
</html>
"#,
            start = Self::HTML_START,
        )
    }
}

fn total(Total { label, figure, detail }: &Total) -> String {
    let detail = escape(detail);
    format!(
        r#"<div><dt>{label}</dt><dd class="total">{figure}</dd><dd class="detail">{detail}</dd></div>"#
    )
}

fn table(table: &ReportTable) -> String {
    let class = |column: &Column, cell: &str| match column {
        Column::Name(_) => "subject",
        Column::Text(_) => "text",
        Column::Time(_) => "time",
        Column::Refusals(_) if cell != "0" => "figure refusals",
        Column::Figure(_) | Column::Refusals(_) => "figure",
    };
    let header = table.columns.iter().map(|column| {
        format!(r#"<th scope="col" class="{}">{}</th>"#, class(column, "0"), column.title())
    });
    let rows = table.rows.iter().map(|row| {
        let cells = table.columns.iter().zip(row).map(|(column, cell)| {
            let (class, title) = (class(column, cell), column.title());
            format!(r#"<td class="{class}" data-title="{title}">{}</td>"#, escape(cell))
        });
        format!("<tr>{}</tr>\n", cells.format(""))
    });
    let footnote = table.footnote.as_ref().map(|text| format!(r#"<p class="footnote">{text}</p>"#));
    let body = format!(
        r#"<div class="scroll"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>{}"#,
        header.format(""),
        rows.format(""),
        footnote.unwrap_or_default(),
    );
    let is_narrow = table.columns.len() <= NARROW_COLUMNS
        && !table.columns.iter().any(|column| matches!(column, Column::Text(_)));
    card(if is_narrow { "narrow" } else { "" }, table.title, &table.about, &body)
}

/// Returns YAML as HTML, with its comments dimmed.
fn yaml(text: &str) -> String {
    let lines = text.lines().map(|line| {
        let comment = if line.starts_with('#') { Some(0) } else { line.rfind("  # ") };
        let (code, comment) = line.split_at(comment.unwrap_or(line.len()));
        format!(r#"{}<span class="muted">{}</span>"#, escape(code), escape(comment))
    });
    lines.format("\n").to_string()
}
