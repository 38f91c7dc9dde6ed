//! The admin API's answers as text for a terminal.

use std::io::Write;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tabwriter::TabWriter;

use crate::{activity::List, replay::report::counted};

/// A client's name must not drive the terminal.
fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.replace(char::is_control, "\u{fffd}"),
        other => other.to_string(),
    }
}

fn time(value: &Value) -> String {
    let time = value.as_str().and_then(|text| text.parse::<Timestamp>().ok());
    time.map_or("no end".to_owned(), |time| format!("{time:.0}"))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Empty if there is no row.
fn table<const N: usize>(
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

fn or_else(text: String, if_empty: &str) -> String {
    if text.is_empty() { if_empty.to_owned() } else { text }
}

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

pub fn changes(list: &Value) -> String {
    let lines = items(list).flat_map(|change| {
        // A call that a longer block has overruled has a warning, and has changed nothing.
        let has_facts = ["before", "after"].iter().any(|it| change[it] != serde_json::json!({}));
        let is_change = has_facts || items(&change["warnings"]).next().is_none();
        let what =
            is_change.then(|| format!("{}: {}", text(&change["subject"]), difference(change)));
        what.into_iter().chain(items(&change["holds"]).map(text))
    });
    or_else(lines.collect_vec().join("\n"), "It was so already.")
}

pub fn warnings(changes: &Value) -> String {
    let warnings = items(changes).flat_map(|change| items(&change["warnings"]));
    warnings.map(|warning| format!("note: {}\n", text(warning))).collect()
}

pub fn doctor(answer: &Value) -> String {
    let findings = items(&answer["findings"]).map(|it| {
        let [severity, summary, remedy] =
            ["severity", "summary", "remedy"].map(|name| text(&it[name]));
        let domain = it["domain"].as_str().map(|_| format!(" in domain {}", text(&it["domain"])));
        format!("{severity}{}: {summary}\n  help: {remedy}\n", domain.unwrap_or_default())
    });
    let [faults, warnings] = ["fault", "warning"].map(|severity| {
        let found = items(&answer["findings"]).filter(|it| it["severity"] == severity);
        counted(found.count() as u64, severity)
    });
    let checked = items(&answer["replicas"]).count() as u64;
    let replicas = match answer["unchecked_replicas"].as_u64() {
        Some(unchecked @ 1..) => format!("{checked} of {} replicas", checked + unchecked),
        _ => counted(checked, "replica"),
    };
    let store = text(&answer["store"]);
    paragraphs(findings.chain([format!("{faults} and {warnings} on {replicas}. Store: {store}.")]))
}

pub fn audit(list: &Value) -> String {
    let row = |it: &Value| {
        let [who, action, subject, reason] =
            ["who", "action", "subject", "reason"].map(|name| text(&it[name]));
        [time(&it["at"]), who, action, subject, difference(it), reason]
    };
    or_else(
        table(["WHEN", "WHO", "ACTION", "OF", "CHANGE", "WHY"], list, row),
        "Nothing has been changed.",
    )
}

pub fn top(rows: &Value, list: List) -> String {
    let header =
        ["CLIENT", "ENDPOINT", "LIMIT", if list == List::Near { "PERCENT" } else { "CALLS" }];
    let row = |it: &Value| ["client", "endpoint", "limit", "value"].map(|name| text(&it[name]));
    or_else(table(header, rows, row), "Nobody, in that time.")
}

pub fn tenants(list: &Value) -> String {
    let row = |it: &Value| ["tenant", "tier", "from"].map(|name| text(&it[name]));
    or_else(table(["TENANT", "TIER", "FROM"], list, row), "There is no such tenant.")
}

/// Adds to a cell why its exception does not hold now, if it does not.
fn with_state(cell: String, exception: &Value) -> String {
    match (exception["no_effect"].is_string(), exception["is_covered"] == true) {
        (true, _) => format!("{cell} (no effect)"),
        (false, true) => format!("{cell} (later)"),
        (false, false) => cell,
    }
}

fn exception_tables(of: &Value) -> [String; 2] {
    let of_override = |it: &Value| {
        [
            text(&it["subject"]),
            text(&it["limit"]),
            with_state(text(&it["value"]), it),
            time(&it["until"]),
            text(&it["reason"]),
        ]
    };
    let of_block = |it: &Value| {
        let endpoint =
            if it["endpoint"].is_null() { "all".to_owned() } else { text(&it["endpoint"]) };
        [text(&it["subject"]), with_state(endpoint, it), time(&it["until"]), text(&it["reason"])]
    };
    [
        table(["OVERRIDE FOR", "LIMIT", "VALUE", "UNTIL", "WHY"], &of["overrides"], of_override),
        table(["BLOCK OF", "ENDPOINT", "UNTIL", "WHY"], &of["blocks"], of_block),
    ]
}

fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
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
    let (name, verdict) = (text(&client["client"]), &client["verdict"]);
    let say = |who: &str, it: &Value| {
        format!("{who} {}\n{}\n", text(&it["headline"]), text(&it["detail"]))
    };
    let others = items(&verdict["causes"]).skip(1).map(|cause| say("It also", cause));
    let similar = items(&client["similar"]).map(|it| text(&it["tenant"])).join(", ");
    let similar = (!similar.is_empty()).then(|| format!("Did you mean {similar}?\n"));
    [say(&name, verdict)].into_iter().chain(others).chain(similar).collect()
}

pub fn client(client: &Value) -> String {
    let settings = table(
        ["SETTING", "VALUE", "FROM"],
        &["tier", "timezone", "cycle_day"][..].into(),
        |name| {
            let setting = &client[text(name)];
            [text(name), text(&setting["value"]), text(&setting["from"])]
        },
    );
    let limits =
        table(["LIMIT", "USED", "FULL AGAIN IN", "FROM", "RULE"], &client["limits"], |it| {
            let (usage, size) = (&it["usage"], text(&it["size"]));
            let state = match (usage["exceeded"] == true, it["shadow"] == true) {
                (true, false) if usage["in_cooldown"] == true => ", in a cooldown",
                (true, false) => ", refusing",
                (true, true) => ", would refuse",
                (false, _) => "",
            };
            let wait = usage["reset_after_ms"].as_u64().filter(|&millis| millis > 0);
            let wait = wait.map(|millis| {
                format!("{:#}", SignedDuration::from_secs(millis.div_ceil(1000) as i64))
            });
            let used = format!("{} of {size}{state}", text(&usage["used"]));
            [text(&it["name"]), used, text(&wait.into()), text(&it["from"]), text(&it["sentence"])]
        });
    let keys = table(["KEY", "STATE", "FROM"], &client["keys"], |it| {
        [
            text(&it["key"]),
            if it["revoked"] == true { "revoked" } else { "valid" }.into(),
            text(&it["from"]),
        ]
    });
    let refusals =
        table(["REFUSED IN THE LAST HOUR BY", "ENDPOINT", "CALLS"], &client["refusals"], |it| {
            ["limit", "endpoint", "value"].map(|name| text(&it[name]))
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
        overrides,
        blocks,
        refusals,
        keys,
        notes,
    ])
}
