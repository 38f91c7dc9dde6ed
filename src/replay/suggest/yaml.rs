//! Writes the suggested policy as YAML.

use itertools::Itertools;

use super::{
    outline::PolicyOutline,
    sizing::{BucketSize, SizedLimits, TierLimits, daily_sentence},
};
use crate::replay::words::printable;

const COMMENT_WIDTH: usize = 96;

/// Writes text as a wrapped comment. Whatever the text holds, it stays inside the comment.
pub fn comment(text: &str) -> String {
    let mut lines = vec!["#".to_owned()];
    for word in printable(text).split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() == 1 || line.len() + word.len() < COMMENT_WIDTH => {
                line.extend([" ", word]);
            }
            _ => lines.push(format!("# {word}")),
        }
    }
    lines.join("\n").trim_end().to_owned()
}

/// Writes a string, in quotes unless YAML can only read it as text.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && !["true", "false", "null", "yes", "no", "on", "off", "y", "n"]
            .contains(&&*text.to_lowercase());
    if is_plain {
        return text.to_owned();
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.format(""))
}

/// Writes a token bucket and a comment that describes it. `more` holds any further options.
fn bucket(name: &str, bucket: BucketSize, more: &str) -> String {
    let BucketSize { rate, burst } = bucket;
    let limit = format!("{}: {{ rate: {rate}/min, burst: {burst}{more} }}", scalar(name));
    format!("{limit:44}  # {}", bucket.sentence())
}

/// Writes the whole policy, but for its opening comment.
pub fn write(outline: &PolicyOutline, limits: &SizedLimits) -> String {
    let mut lines = vec![
        format!("domain: {}\n", scalar(&outline.domain)),
        comment("Begin in shadow, which counts what would be refused and refuses nothing."),
        "# shadow: true".to_owned(),
    ];
    if outline.keys_are_clients {
        lines.push(String::new());
        lines.push(comment(
            "Each API key is a client. That is safe only if the gateway checks keys, since anyone \
             can make one up. Otherwise list the keys under `tenants`, and remove this.",
        ));
        lines.push("unknown_keys: default_tier".to_owned());
    }
    if !outline.endpoints.is_empty() {
        lines
            .push("\n# The busiest in the log. * is one segment of a path.\nendpoints:".to_owned());
        let endpoints = outline.endpoints.iter();
        lines.extend(endpoints.map(|endpoint| {
            format!("  {}: {}", scalar(&endpoint.name), endpoint.pattern.as_deref().unwrap_or("[]"))
        }));
    }
    if !limits.endpoints.is_empty() {
        lines.push(
            "\n# For every client, as guessing passwords takes few calls.\nlimits:".to_owned(),
        );
    }
    for (name, &limit) in &limits.endpoints {
        let endpoint = format!(", endpoint: {}", scalar(name));
        lines.push(format!("  {}", bucket(name, limit, &endpoint)));
    }

    lines.push(format!("\ndefault_tier: {}\ntiers:", scalar(&outline.default_tier)));
    for tier in &outline.tiers {
        let Some(TierLimits { minute, daily }) = limits.tiers.get(tier) else {
            lines.push(format!("  {}: unlimited  # it has no call in the log", scalar(tier)));
            continue;
        };
        lines.push(format!("  {}:\n    {}", scalar(tier), bucket("minute", *minute, "")));
        lines.extend(daily.map(|quota| {
            format!(
                "    {:44}  # {}",
                format!("daily: {{ quota: {quota}/day }}"),
                daily_sentence(quota)
            )
        }));
    }

    if !outline.tenants.is_empty() {
        lines.push("\ntenants:".to_owned());
    }
    for (name, listed) in &outline.tenants {
        let tier = scalar(listed.tier.as_ref().unwrap_or(&outline.default_tier));
        let keys = listed.keys.iter().unique().map(|key| format!("\"{key}\"")).join(", ");
        let keys = if keys.is_empty() { keys } else { format!(", keys: [{keys}]") };
        lines.push(format!("  {}: {{ tier: {tier}{keys} }}", scalar(name)));
    }
    lines.join("\n") + "\n"
}
