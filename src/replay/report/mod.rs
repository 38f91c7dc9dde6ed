//! Lays out a report once, for both a terminal and a browser.
//!
//! The findings of a replay or a suggestion come in through `of_replay` and `of_suggestion`, which
//! turn them into totals and tables. Plain text goes out through `terminal`, and a page through
//! `html`.

mod charts;
mod html;
mod markup;
mod of_replay;
mod of_suggestion;
mod terminal;

use itertools::Itertools;

pub use super::words::{counted, number};
use super::{
    findings::Findings,
    log::FormatSummary,
    words::{minute, printable},
};

/// What a report says, whichever way it is shown.
pub struct LogReport<'a> {
    title: &'static str,
    verdict: String,
    totals: Vec<Total>,
    /// These tables stand above the charts of clients' peaks, and `details` stand below them.
    lead: Vec<ReportTable>,
    details: Vec<ReportTable>,
    findings: &'a Findings,
    /// A suggested policy, which only the HTML page shows.
    policy: Option<&'a str>,
}

/// A large figure at the top of the page.
struct Total {
    label: &'static str,
    figure: String,
    detail: String,
}

/// A table of text. It is not shown if it has no row.
struct ReportTable {
    title: &'static str,
    about: String,
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
    /// The footnote says how many rows were left out.
    footnote: Option<String>,
}

/// A column's title, and what kind of cells it has.
#[derive(Clone, Copy)]
enum Column {
    /// The cell says what the row is about.
    Name(&'static str),
    Text(&'static str),
    Time(&'static str),
    Figure(&'static str),
    /// The cell is a figure that is bad news unless it is 0.
    Refusals(&'static str),
}

impl Column {
    fn title(self) -> &'static str {
        let (Self::Name(title)
        | Self::Text(title)
        | Self::Time(title)
        | Self::Figure(title)
        | Self::Refusals(title)) = self;
        title
    }

    fn is_figure(self) -> bool {
        matches!(self, Self::Figure(_) | Self::Refusals(_))
    }
}

impl ReportTable {
    /// Longer lists are cut, since a policy may have a limit for each of 100,000 tenants.
    const MAX_ROWS: usize = 30;

    fn new<const N: usize>(
        title: &'static str,
        columns: [Column; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)).into()).collect();
        Self { title, about: String::new(), columns: columns.into(), rows, footnote: None }
    }

    fn about(self, about: impl Into<String>) -> Self {
        Self { about: about.into(), ..self }
    }

    /// Cuts a list that `--top` does not bound, and says that `--json` has the rest.
    fn shortened(mut self) -> Self {
        let more = self.rows.len().saturating_sub(Self::MAX_ROWS) as u64;
        self.rows.truncate(Self::MAX_ROWS);
        Self { footnote: (more > 0).then(|| format!("--json has {} more.", number(more))), ..self }
    }

    /// Says how many rows `--top` has left out of this total.
    fn top_of(self, total: usize) -> Self {
        let more = total.saturating_sub(self.rows.len()) as u64;
        let footnote = format!("And {} more. --top {total} lists them all.", number(more));
        Self { footnote: (more > 0).then_some(footnote), ..self }
    }

    /// Removes the column that has this title, if it is unwanted.
    fn without(mut self, column: &str, is_unwanted: bool) -> Self {
        let index = self.columns.iter().position(|other| other.title() == column);
        if let Some(index) = index.filter(|_| is_unwanted) {
            self.columns.remove(index);
            self.rows.iter_mut().for_each(|row| drop(row.remove(index)));
        }
        self
    }
}

impl LogReport<'_> {
    /// Says which formats were found, with two lines for each. The second shows a line of the log
    /// as it was understood.
    fn formats(&self) -> Vec<String> {
        let formats = &self.findings.log.formats;
        let lines = formats.iter().flat_map(|found| {
            let FormatSummary { format, file, line, time, .. } = found;
            let wrappers = found.wrappers.iter().rev().map(|it| format!(" in {it}")).join("");
            let calls = match formats.len() {
                1 => String::new(),
                _ => format!(", for {}", counted(found.calls, "call")),
            };
            let values = found.values.iter();
            let values = values
                .map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default()));
            [
                format!("Format: {format}{wrappers}{calls}."),
                format!("{file}:{line} is read as time={time} {}", values.format(" ")),
            ]
        });
        let unreadable = self.findings.log.unreadable;
        let unreadable =
            (unreadable > 0).then(|| format!("{} could not be read.", counted(unreadable, "line")));
        lines.map(|line| printable(&line)).chain(unreadable).collect()
    }

    /// Says which files, times and domain the report covers.
    fn source(&self) -> String {
        let log = &self.findings.log;
        let files = match &log.files[..] {
            [only] => printable(only),
            several => counted(several.len() as u64, "file"),
        };
        let domain = printable(&self.findings.domain);
        let [from, to] = [log.from, log.to].map(minute);
        format!("{files}, from {from} to {to} UTC, in domain {domain}")
    }
}
