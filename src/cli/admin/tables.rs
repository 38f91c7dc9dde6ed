//! Writes the admin API's answers as text for a terminal.

use std::io::Write;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tabwriter::TabWriter;

use crate::{activity::TopList, policy::write_pairs, replay::words::counted};

/// Writes a value with no control characters, since a client's name must not drive the terminal.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.replace(char::is_control, "\u{fffd}"),
        other => other.to_string(),
    }
}

pub fn time(value: &Value) -> String {
    let time = value.as_str().and_then(|text| text.parse::<Timestamp>().ok());
    time.map_or("no end".to_owned(), |time| format!("{time:.0}"))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Writes a list in aligned columns. The text is empty if there is no row.
pub fn table<const N: usize>(
    header: [&str; N],
    list: &Value,
    row: impl Fn(&Value) -> [String; N],
) -> String {
    let rows = items(list).map(|item| row(item).join("\t")).join("\n");
    if rows.is_empty() {
        return rows;
    }
    let mut aligned = TabWriter::new(Vec::new());
    writeln!(aligned, "{}\n{rows}", header.join("\t")).expect("a list of bytes takes any text");
    String::from_utf8_lossy(&aligned.into_inner().unwrap_or_default()).into()
}

pub fn or_else(text: String, if_empty: &str) -> String {
    if text.is_empty() { if_empty.to_owned() } else { text }
}

/// Says what an audit entry has changed.
fn difference(change: &Value) -> String {
    let [before, after] = [&change["before"], &change["after"]];
    let names =
        [before, after].into_iter().flat_map(|facts| facts.as_object().into_iter().flatten());
    let mut facts = names.map(|(name, _)| name).unique().map(|name| {
        let shown = text(&name.as_str().into());
        match (&before[name], &after[name]) {
            (Value::Null, new) => format!("{shown}: {}", text(new)),
            (old, Value::Null) => format!("{shown} removed, was {}", text(old)),
            (old, new) => format!("{shown}: {} → {}", text(old), text(new)),
        }
    });
    or_else(facts.join("; "), "a new reason")
}

/// Says what a command has changed, and what holds afterwards.
pub fn changes(list: &Value) -> String {
    let lines = items(list).flat_map(|change| {
        // A call that a longer block has overruled has a warning, and has changed nothing.
        let has_facts =
            ["before", "after"].iter().any(|item| change[item] != serde_json::json!({}));
        let is_change = has_facts || items(&change["warnings"]).next().is_none();
        let what = is_change.then(|| format!("{}: {}", subject_of(change), difference(change)));
        what.into_iter().chain(items(&change["holds"]).map(text))
    });
    or_else(lines.collect_vec().join("\n"), "It was so already.")
}

/// Names whom a change or an override is for. That of a pool has no subject.
fn subject_of(item: &Value) -> String {
    let is_of_pool = item["shared"] == true || text(&item["action"]).starts_with("override");
    match text(&item["subject"]) {
        subject if subject.is_empty() && is_of_pool => "(shared)".into(),
        subject => subject,
    }
}

/// Writes the warnings of a change, for standard error.
pub fn warnings(changes: &Value) -> String {
    let warnings = items(changes).flat_map(|change| items(&change["warnings"]));
    warnings.map(|warning| format!("note: {}\n", text(warning))).collect()
}

pub fn doctor(answer: &Value) -> String {
    let findings = items(&answer["findings"]).map(|item| {
        let [severity, summary, remedy] =
            ["severity", "summary", "remedy"].map(|name| text(&item[name]));
        let domain =
            item["domain"].as_str().map(|_| format!(" in domain {}", text(&item["domain"])));
        format!("{severity}{}: {summary}\n  help: {remedy}\n", domain.unwrap_or_default())
    });
    let [faults, warnings] = ["fault", "warning"].map(|severity| {
        let found = items(&answer["findings"]).filter(|item| item["severity"] == severity);
        counted(found.count() as u64, severity)
    });
    let checked = items(&answer["replicas"]).count() as u64;
    let replicas = match answer["unchecked_replicas"].as_u64() {
        Some(unchecked @ 1..) => format!("{checked} of {} replicas", checked + unchecked),
        _ => counted(checked, "replica"),
    };
    let store = text(&answer["store"]);
    let peers = items(&answer["peers"]).map(|peer| {
        let lag = peer["lag_ms"].as_u64().map_or("never heard".into(), |it| format!("lag {it} ms"));
        format!(
            "Region {}: {lag}, backlog {} ms.\n",
            text(&peer["name"]),
            text(&peer["backlog_ms"])
        )
    });
    let peers: String = peers.collect();
    let summary = format!("{peers}{faults} and {warnings} on {replicas}. Store: {store}.");
    paragraphs(findings.chain([summary]))
}

pub fn audit(list: &Value) -> String {
    let row = |item: &Value| {
        let [who, action, reason] = ["who", "action", "reason"].map(|name| text(&item[name]));
        [time(&item["at"]), who, action, subject_of(item), difference(item), reason]
    };
    or_else(
        table(["WHEN", "WHO", "ACTION", "OF", "CHANGE", "WHY"], list, row),
        "Nothing has been changed.",
    )
}

pub fn top(rows: &Value, list: TopList) -> String {
    let header =
        ["CLIENT", "ENDPOINT", "LIMIT", if list == TopList::Near { "PERCENT" } else { "CALLS" }];
    let row = |item: &Value| ["client", "endpoint", "limit", "value"].map(|name| text(&item[name]));
    or_else(table(header, rows, row), "Nobody, in that time.")
}

pub fn tenants(list: &Value) -> String {
    let row = |item: &Value| ["tenant", "tier", "from"].map(|name| text(&item[name]));
    or_else(table(["TENANT", "TIER", "FROM"], list, row), "There is no such tenant.")
}

/// Adds to a cell why its exception does not hold now, if it does not.
fn with_state(cell: String, exception: &Value) -> String {
    if exception["no_effect"].is_string() {
        format!("{cell} (no effect)")
    } else if exception["is_covered"] == true {
        format!("{cell} (later)")
    } else {
        cell
    }
}

fn with_where(limit: String, item: &Value) -> String {
    if item["where"].is_null() { limit } else { format!("{limit} where {}", text(&item["where"])) }
}

/// Adds to a cell that the tenant has set it for itself, if it has.
fn with_owner(cell: String, item: &Value) -> String {
    if item["self_service"] == true { format!("{cell} (self-service)") } else { cell }
}

/// Gives a row for each limit, and below it one for each of its values.
fn limit_rows(limits: &Value) -> Value {
    let rows = items(limits).flat_map(|limit| {
        let values = items(&limit["values"]).map(|value| {
            let mut row = value.clone();
            let lacking = || format!("no {}", items(&limit["per"]).map(text).join(" or "));
            let name = value["where"].as_str().map_or_else(lacking, Into::into);
            row["name"] = format!("  {name}").into();
            row["shadow"] = limit["shadow"].clone();
            row["soft"] = limit["soft"].clone();
            // The limit's own row has the rule.
            row["sentence"] = "".into();
            row
        });
        [limit.clone()].into_iter().chain(values)
    });
    rows.collect()
}

/// Says of each limit how many of its values are not listed.
fn values_left_out(limits: &Value) -> String {
    let mut lines = items(limits).filter_map(|limit| {
        let more =
            limit["total_values"].as_u64()?.checked_sub(items(&limit["values"]).count() as u64)?;
        (more > 0).then(|| format!("More values of {}: {more}. Raise -n.\n", text(&limit["name"])))
    });
    lines.join("")
}

/// Writes a table of the overrides and a table of the blocks.
fn exception_tables(of: &Value) -> [String; 2] {
    let of_override = |item: &Value| {
        [
            subject_of(item),
            with_where(text(&item["limit"]), item),
            with_state(with_owner(text(&item["value"]), item), item),
            time(&item["until"]),
            text(&item["reason"]),
        ]
    };
    let of_block = |item: &Value| {
        let endpoint =
            if item["endpoint"].is_null() { "all".to_owned() } else { text(&item["endpoint"]) };
        [
            text(&item["subject"]),
            with_state(endpoint, item),
            time(&item["until"]),
            text(&item["reason"]),
        ]
    };
    [
        table(["OVERRIDE FOR", "LIMIT", "VALUE", "UNTIL", "WHY"], &of["overrides"], of_override),
        table(["BLOCK OF", "ENDPOINT", "UNTIL", "WHY"], &of["blocks"], of_block),
    ]
}

pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).join("\n")
}

pub fn exceptions(lists: &Value) -> String {
    let left_out =
        [("overrides", "total_overrides"), ("blocks", "total_blocks")].map(|(list, total)| {
            let total = lists[total].as_u64().unwrap_or_default();
            match total.saturating_sub(items(&lists[list]).count() as u64) {
                0 => String::new(),
                more => format!("More {list}: {more}. Search for words, or raise -n."),
            }
        });
    let parts = exception_tables(lists).into_iter().chain(left_out);
    or_else(paragraphs(parts), "No block or override is in force.")
}

fn verdict(client: &Value) -> String {
    let name = text(&client["client"]);
    // A self-service token gets no verdict.
    let Some(verdict) = client.get("verdict") else { return String::new() };
    let say = |who: &str, item: &Value| {
        format!("{who} {}\n{}\n", text(&item["headline"]), text(&item["detail"]))
    };
    let others = items(&verdict["causes"]).skip(1).map(|cause| say("It also", cause));
    let similar = items(&client["similar"]).map(|item| text(&item["tenant"])).join(", ");
    let similar = (!similar.is_empty()).then(|| format!("Did you mean {similar}?\n"));
    [say(&name, verdict)].into_iter().chain(others).chain(similar).collect()
}

/// Says how much of a limit is used, how much of a balance is left, and how much is over.
fn used_of(limit: &Value) -> String {
    let usage = &limit["usage"];
    let remaining = limit["size"].as_u64().zip(usage["used"].as_u64());
    let remaining = remaining.map(|(size, used)| size.saturating_sub(used)).into();
    let written = |name: &str, number: &Value| match &limit["written"][name] {
        Value::Null => text(number),
        written => text(written),
    };
    let is_balance = limit["is_balance"] == true;
    let rest = match usage["overage"].as_u64() {
        Some(1..) if is_balance || limit["soft"] == true => {
            format!(", {} over", written("overage", &usage["overage"]))
        }
        Some(_) if is_balance => format!(", {} left", written("remaining", &remaining)),
        _ => String::new(),
    };
    format!("{} of {}{rest}", written("used", &usage["used"]), written("size", &limit["size"]))
}

/// Writes all that `weir tenant show` prints.
pub fn client(client: &Value) -> String {
    let settings = table(
        ["SETTING", "VALUE", "FROM"],
        &["tier", "timezone", "cycle_day"][..].into(),
        |name| {
            let setting = &client[text(name)];
            [text(name), text(&setting["value"]), text(&setting["from"])]
        },
    );
    let limits = table(
        ["LIMIT", "USED", "FULL AGAIN IN", "FROM", "RULE"],
        &limit_rows(&client["limits"]),
        |item| {
            let usage = &item["usage"];
            let state = if usage["exceeded"] != true {
                ""
            } else if item["shadow"] == true {
                ", would refuse"
            } else if usage["in_cooldown"] == true {
                ", in a cooldown"
            } else {
                ", refusing"
            };
            let wait = usage["reset_after_ms"].as_u64().filter(|&millis| millis > 0);
            let wait = wait.map(|millis| {
                format!("{:#}", SignedDuration::from_secs(millis.div_ceil(1000) as i64))
            });
            let used = if usage.is_null() && items(&item["values"]).next().is_some() {
                "by value".to_owned()
            } else if item["size"].is_null() {
                "unlimited".to_owned()
            } else {
                format!("{}{state}", used_of(item))
            };
            [
                text(&item["name"]),
                used,
                text(&wait.into()),
                text(&item["from"]),
                text(&item["sentence"]),
            ]
        },
    );
    let keys = table(["KEY", "STATE", "FROM", "ATTRIBUTES"], &client["keys"], |item| {
        let attributes = item["attributes"].as_object().into_iter().flatten();
        let attributes = write_pairs(attributes.map(|(name, value)| (name, text(value))));
        [
            text(&item["key"]),
            if item["revoked"] == true { "revoked" } else { "valid" }.into(),
            text(&item["from"]),
            with_owner(or_else(text(&attributes.into()), "-"), item),
        ]
    });
    let refusals =
        table(["REFUSED IN THE LAST HOUR BY", "ENDPOINT", "CALLS"], &client["refusals"], |item| {
            ["limit", "endpoint", "value"].map(|name| text(&item[name]))
        });
    let notes = items(&client["notes"]).map(text).join("\n");
    let preview = client["preview_tier"].as_str().map(|_| {
        format!(
            "These would be its limits if its calls brought tier {}:",
            text(&client["preview_tier"])
        )
    });
    let [overrides, blocks] = exception_tables(client);
    paragraphs([
        verdict(client),
        settings,
        preview.unwrap_or_default(),
        limits,
        values_left_out(&client["limits"]),
        overrides,
        blocks,
        refusals,
        keys,
        notes,
    ])
}
