//! Writes a report as plain text.

use itertools::Itertools;

use super::{LogReport, ReportTable};
use crate::replay::words::printable;

impl LogReport<'_> {
    pub fn text(&self) -> String {
        let opening = format!("Read {}.\n{}", self.source(), self.verdict.replace(". ", ".\n"));
        let tables = self.lead.iter().chain(&self.details).filter(|table| !table.rows.is_empty());
        let notes = self.findings.notes.iter().map(|note| format!("note: {}", printable(note)));
        [self.formats().join("\n"), opening]
            .into_iter()
            .chain(tables.map(table))
            .chain(notes)
            .join("\n\n")
    }
}

/// Pads the cells with spaces, since tab stops cannot put figures to the right and text to the
/// left.
fn table(table: &ReportTable) -> String {
    let header = table.columns.iter().map(|column| column.title().to_uppercase()).collect_vec();
    let rows = || [&header].into_iter().chain(&table.rows);
    let width = |index: usize| rows().map(|row| row[index].chars().count()).max().unwrap_or(0);
    let widths = (0..header.len()).map(width).collect_vec();
    let lines = rows().map(|row| {
        let mut cells =
            row.iter().zip(&table.columns).zip(&widths).map(|((cell, column), &width)| {
                if column.is_figure() {
                    format!("{cell:>width$}")
                } else {
                    format!("{cell:width$}")
                }
            });
        format!("  {}", cells.join("  ").trim_end())
    });
    let about = if table.about.is_empty() { String::new() } else { format!(". {}", table.about) };
    let footnote = table.footnote.as_ref().map(|footnote| format!("  {footnote}"));
    [format!("{}{about}", table.title)].into_iter().chain(lines).chain(footnote).join("\n")
}
