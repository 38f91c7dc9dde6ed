//! One report, laid out once, for a terminal and for a browser.

mod charts;
mod html;
mod of_replay;
mod of_suggestion;
mod terminal;
mod words;

pub use self::words::{counted, minute, number, printable, share};
use super::Findings;

pub struct Report<'a> {
    title: &'static str,
    verdict: String,
    totals: Vec<Total>,
    /// Those that stand above the charts of clients' peaks, and those below.
    lead: Vec<Table>,
    details: Vec<Table>,
    findings: &'a Findings,
    /// Only the page shows it.
    policy: Option<&'a str>,
}

struct Total {
    label: &'static str,
    figure: String,
    detail: String,
}

/// One with no row is not shown.
struct Table {
    title: &'static str,
    about: String,
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
    /// It says how many rows were left out.
    footnote: Option<String>,
}

#[derive(Clone, Copy)]
enum Column {
    /// What the row is about.
    Name(&'static str),
    Text(&'static str),
    Time(&'static str),
    Figure(&'static str),
    /// A figure that is bad news unless it is 0.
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

impl Table {
    /// A policy may have a limit for each of 100,000 tenants. `--json` has them all.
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

    /// For a list that `--top` does not bound.
    fn shortened(mut self) -> Self {
        let more = self.rows.len().saturating_sub(Self::MAX_ROWS) as u64;
        self.rows.truncate(Self::MAX_ROWS);
        Self { footnote: (more > 0).then(|| format!("--json has {} more.", number(more))), ..self }
    }

    /// For a list that `--top` has taken from so many.
    fn top_of(self, total: usize) -> Self {
        let more = total.saturating_sub(self.rows.len()) as u64;
        let footnote = format!("And {} more. --top {total} lists them all.", number(more));
        Self { footnote: (more > 0).then_some(footnote), ..self }
    }

    fn without(mut self, column: &str, is_unwanted: bool) -> Self {
        let place = self.columns.iter().position(|it| it.title() == column);
        if let Some(place) = place.filter(|_| is_unwanted) {
            self.columns.remove(place);
            self.rows.iter_mut().for_each(|row| drop(row.remove(place)));
        }
        self
    }
}

impl Report<'_> {
    /// What was read.
    fn source(&self) -> String {
        let log = &self.findings.log;
        let files = match &log.files[..] {
            [only] => printable(only),
            several => counted(several.len() as u64, "file"),
        };
        let (domain, from, to) =
            (printable(&self.findings.domain), minute(log.from), minute(log.to));
        format!("{files}, from {from} to {to} UTC, in domain {domain}")
    }
}
