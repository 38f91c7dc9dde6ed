//! Defines `weir refusals`, and writes its answer for a terminal.

use clap::Args;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    args::CountArg,
    connection::ServiceArgs,
    tables::{items, or_else, paragraphs, table, text, time},
    view,
};

#[derive(Args)]
pub struct RefusalsArgs {
    /// A tenant or its API key, an address, a network, or any other name that `weir top` lists
    client: String,
    /// Like 2027-03-09T14:00Z, 2027-03-09, yesterday, or 2h for two hours ago. With no offset it
    /// is in UTC [default: all that is kept, which is a week]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The same. A day counts to its end [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Only the call with this request ID
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    #[command(flatten)]
    count: CountArg,
}

pub async fn run(args: RefusalsArgs, service: &ServiceArgs) -> anyhow::Result<()> {
    let RefusalsArgs { client, from, to, request_id, count } = args;
    let query = json!({ "from": from, "to": to, "request_id": request_id, "count": count.count });
    view(service, &["clients", &client, "refusals"], query, as_text).await
}

fn row(entry: &Value) -> [String; 7] {
    let when = match entry["until"] {
        Value::Null => time(&entry["at"]),
        _ => format!("{} + 1h", time(&entry["at"])),
    };
    let values = entry["per"].as_object().into_iter().flatten();
    let per = values.map(|(name, value)| format!("{name}={}", text(value))).join(" ");
    let [calls, limit, endpoint, request] =
        ["calls", "limit", "endpoint", "request_id"].map(|name| text(&entry[name]));
    [when, calls, limit, endpoint, text(&entry["usage"]["text"]), or_else(per, "-"), request]
}

fn as_text(answer: &Value) -> String {
    let header = ["WHEN", "CALLS", "LIMIT", "ENDPOINT", "USED", "PER", "REQUEST"];
    let list = table(header, &answer["refusals"], row);
    let shown = items(&answer["refusals"]).count() as u64;
    let more = answer["total"].as_u64().filter(|&total| total > shown);
    let more =
        more.map(|total| format!("Older rows: {}. Narrow the time, or raise -n.", total - shown));
    let none = format!("No such refusal of {} is listed.", text(&answer["client"]));
    paragraphs(
        [or_else(list, &none)].into_iter().chain(more).chain(items(&answer["notes"]).map(text)),
    )
}
