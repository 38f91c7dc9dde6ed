//! Runs `weir usage`.

use itertools::Itertools;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    connection::{AdminClient, ServiceArgs},
    tables::{items, text},
    transfer::print_body,
    view, without_nulls,
};
use crate::limit::Notation;

/// A table is for reading, so it has no more rows than this.
const MAX_TABLE_ROWS: usize = 10_000;

#[derive(clap::Args)]
pub struct UsageArgs {
    /// A tenant or its API key [default: all tenants]
    tenant: Option<String>,
    /// What each row stands for, in the order of sorting: tenant, day, month, or an attribute under
    /// the policy's `history`
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "tenant,day")]
    by: Vec<String>,
    /// The first day, like 2027-03-01, or a month like 2027-03 [default: 30 days up to --to]
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day or month, which is included [default: today]
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// With --csv or --json, leave out the regions that are cut off, and do not fail
    #[arg(long)]
    partial: bool,
}

pub async fn run(args: UsageArgs, service: &ServiceArgs) -> anyhow::Result<()> {
    let UsageArgs { tenant, by, from, to, csv, partial } = args;
    let mut query = json!({ "tenant": tenant, "by": by.join(","), "from": from, "to": to });
    let is_table = !csv && !service.json;
    query["partial"] = (partial || is_table).then_some(true).into();
    if is_table {
        query["count"] = (MAX_TABLE_ROWS + 1).into();
        return view(service, &["usage"], query, table).await;
    }
    let client = AdminClient::new(service)?;
    let request = client.request(Method::GET, &[if csv { "usage.csv" } else { "usage" }]);
    print_body(client.send(request.query(&without_nulls(query))).await?).await
}

/// Writes the rows in columns, with the numbers aligned on the right.
fn table(answer: &Value) -> String {
    let mut days = format!("from {} to {}", text(&answer["from"]), text(&answer["to"]));
    if let missing @ [_, ..] = &items(&answer["missing_regions"]).map(text).collect_vec()[..] {
        days += &format!(", without region {}", missing.join(" and "));
    }
    let rows = items(&answer["rows"]).collect_vec();
    if rows.is_empty() {
        return format!("There was no usage {days}.");
    }
    let column = |name: &Value, cell: &dyn Fn(&Value) -> String| {
        let cells =
            rows.iter().take(MAX_TABLE_ROWS).map(|row| cell(&row[name.as_str().unwrap_or("")]));
        let cells = [text(name).to_uppercase()].into_iter().chain(cells).collect_vec();
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
        (cells, width)
    };
    let texts = items(&answer["by"]).map(|name| {
        let (cells, width) = column(name, &text);
        cells.iter().map(|cell| format!("{cell:<width$}")).collect_vec()
    });
    let numbers = items(&answer["columns"]).map(|measure| {
        let notation = Notation::deserialize(measure).unwrap_or_default();
        let (cells, width) =
            column(&measure["name"], &|cell| notation.show_signed(cell.as_i64().unwrap_or(0)));
        cells.iter().map(|cell| format!("{cell:>width$}")).collect_vec()
    });
    let columns = texts.chain(numbers).collect_vec();
    let lines = (0..=rows.len().min(MAX_TABLE_ROWS))
        .map(|line| columns.iter().map(|cells| &cells[line]).join("  "));
    let rest = match rows.len() > MAX_TABLE_ROWS {
        true => format!(" These are only the first {MAX_TABLE_ROWS} rows; --csv prints all."),
        false => String::new(),
    };
    format!("{}\n\nUsage {days}.{rest}", lines.format("\n"))
}
