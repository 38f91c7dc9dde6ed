//! A rate in each kind of limit. One that is accepted is in bounds, and reads back as it is worded.
#![no_main]

use libfuzzer_sys::fuzz_target;
use weir::limit::{Limit, MAX_AMOUNT, Period};
use weir_fuzz::{policy, quoted};

const KINDS: [&str; 5] = [
    "limits: { a: RATE }",
    "limits: { a: { rate: RATE, burst: 300 } }",
    "limits: { a: { quota: RATE } }",
    "limits: { a: { pace: RATE, queue: 50 } }",
    // The short form of an override scales the burst.
    "limits: { a: { rate: 7/min, burst: 300 } }\ndefault_tier: t\ntiers: { t: { a: RATE } }",
];

fn limit(kind: &str, rate: &str) -> Option<Limit> {
    let policy = policy(&kind.replace("RATE", &quoted(rate)))?;
    let rules = policy.rules().map(|(_, rule)| rule);
    let rule = rules.last().filter(|rule| !rule.unlimited)?;
    assert!(!rule.to_string().is_empty());
    Some(rule.limit)
}

fuzz_target!(|text: &str| {
    let mut letters = text.chars();
    let Some(choice) = letters.next() else { return };
    let kind = KINDS[choice as usize % KINDS.len()];
    let Some(read) = limit(kind, letters.as_str()) else { return };
    assert!(read.rate.count <= MAX_AMOUNT && read.size() <= MAX_AMOUNT, "{read:?}");
    assert!((1..=Period::MAX_LENGTH).contains(&read.rate.period.length()), "{read:?}");
    assert!(read.longest_hold() <= weir::limit::MAX_HOLD);
    let worded = format!("{} per {}", read.rate.count, read.rate.period);
    assert_eq!(limit(kind, &worded), Some(read), "{worded}");
});
