//! Writes refusals to the log as JSON lines, at a bounded rate. The `calls` of all lines add up to
//! the number of refused calls.

use std::io::{Write, stderr};

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{ClientClass, RefusalEntry, buffer::RefusalGroup};

/// Shares each second's lines out among the clients that were refused.
pub struct LineWriter {
    lines_per_second: usize,
    /// This many lines may yet be written in this second of the clock.
    left: usize,
    second: i64,
    /// No line has told of this many calls yet.
    unlisted: u64,
}

impl LineWriter {
    pub fn new(lines_per_second: usize) -> Self {
        Self { lines_per_second, left: 0, second: 0, unlisted: 0 }
    }

    pub fn write(&mut self, groups: &[RefusalGroup]) {
        let lines = self.lines(groups, Timestamp::now());
        let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
        // There is nowhere to tell of a log that cannot be written.
        let _ = stderr().write_all(text.as_bytes());
    }

    fn lines(&mut self, groups: &[RefusalGroup], now: Timestamp) -> Vec<Value> {
        if self.second != now.as_second() {
            (self.second, self.left) = (now.as_second(), self.lines_per_second);
        }
        let groups = groups.iter().filter(|group| group.class != ClientClass::Network);
        // Tenants come first, and among them the small groups, which leave their share to others.
        let groups = groups.sorted_by_key(|group| (group.class, group.sum.calls));
        let (mut lines, count) = (Vec::new(), groups.len());
        for (place, group) in groups.enumerate() {
            // One line is kept for the calls that get no other.
            let share = self.left.saturating_sub(lines.len() + 1).div_ceil(count - place);
            if share == 0 || group.client.is_none() {
                self.unlisted += group.sum.calls;
                continue;
            }
            let needs_sum = group.sum.calls > share.min(group.described.len()) as u64;
            let listed = group.described.iter().take(share - usize::from(needs_sum));
            let rest = group.sum.calls - listed.len() as u64;
            lines.extend(listed.map(|entry| line("refusal", group, entry)));
            if needs_sum {
                let sum = RefusalEntry { calls: rest, ..group.sum.clone() };
                lines.push(line("refusals summed", group, &sum));
            }
        }
        if self.unlisted > 0 && self.left > 0 {
            let calls = std::mem::take(&mut self.unlisted);
            let message = "refusals of other clients";
            lines.push(
                json!({ "timestamp": now, "level": "INFO", "message": message, "calls": calls }),
            );
        }
        self.left -= lines.len();
        lines
    }
}

/// Makes a line that begins as the others of a JSON log do.
fn line(message: &str, group: &RefusalGroup, entry: &RefusalEntry) -> Value {
    let mut line = json!({
        "timestamp": entry.at,
        "level": "INFO",
        "message": message,
        "domain": group.domain,
        "client": group.client,
    });
    let fields = json!(entry);
    for (name, value) in fields.as_object().into_iter().flatten().filter(|(name, _)| *name != "at")
    {
        line[name] = value.clone();
    }
    line
}
