//! Reads amounts, periods and rates in their usual spellings.

use std::time::Duration;

use super::{Mistake, Options};
use crate::limit::{MAX_AMOUNT, Period, Rate, Unit};

const UNITS: [(Unit, &[&str]); 8] = [
    (Unit::Millisecond, &["ms", "msec", "millisecond", "milliseconds"]),
    (Unit::Second, &["s", "sec", "secs", "second", "seconds"]),
    (Unit::Minute, &["m", "min", "mins", "minute", "minutes"]),
    (Unit::Hour, &["h", "hr", "hrs", "hour", "hours"]),
    (Unit::Day, &["d", "day", "days"]),
    (Unit::Week, &["w", "wk", "wks", "week", "weeks"]),
    (Unit::Month, &["mo", "month", "months"]),
    (Unit::Year, &["y", "yr", "yrs", "year", "years"]),
];
/// One of these may follow the count, as in `10r/s` or `60 requests per minute`.
const NOUNS: [&str; 8] = ["requests", "request", "reqs", "req", "r", "calls", "call", "hits"];

/// One of these may end an amount, as in `10k` or `1.5M`. Each stands for so many zeros.
const MULTIPLIERS: [(char, usize); 4] = [('k', 3), ('K', 3), ('M', 6), ('G', 9)];

/// Reads a rate, such as `60/min`, `5/10s`, `1_000 per day` or `2M/month`. The options say
/// what its count is an amount of.
pub fn parse_rate(text: &str, options: &Options) -> Result<Rate, Mistake> {
    let lower = text.to_ascii_lowercase();
    let (count, period) =
        lower.split_once('/').or_else(|| lower.split_once("per")).ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is not a rate"),
                "write a count and a period, like `60/min`; inside { }, write 1_000 and not 1,000",
            )
        })?;
    let count = count.trim_end();
    let mut without_noun = NOUNS.iter().filter_map(|noun| count.strip_suffix(noun));
    let count = without_noun.find(|rest| !rest.ends_with(char::is_alphabetic)).unwrap_or(count);
    // The count is read as it was written, since `M` and `m` differ.
    Ok(Rate { count: options.parse_amount(&text[..count.len()])?, period: parse_period(period)? })
}

/// Reads a whole number. It may have `_`, `,` or spaces between its thousands, and may end in one
/// of the [`MULTIPLIERS`].
pub fn parse_amount(text: &str) -> Result<u64, Mistake> {
    let text = text.trim();
    let digits = digits_of(text).ok_or_else(|| not_an_amount(text))?;
    digits.parse().ok().filter(|&amount| amount <= MAX_AMOUNT).ok_or_else(|| {
        Mistake::new(
            format!("`{text}` is too large"),
            format!("the most is {MAX_AMOUNT}; or write `unlimited`"),
        )
    })
}

/// Writes an amount in digits alone, or gives None if it is not an amount.
fn digits_of(text: &str) -> Option<String> {
    let (number, zeros) = split_multiplier(text);
    let (whole, decimals) = match number.split_once('.') {
        // Three decimals are refused, since `1.500k` is 1,500 thousands in some countries.
        Some((whole, decimals)) if zeros > 0 && matches!(decimals.len(), 1 | 2) => {
            (whole, decimals)
        }
        _ => (number, ""),
    };
    let digits = format!("{}{decimals:0<zeros$}", whole_digits(whole)?);
    digits.bytes().all(|byte| byte.is_ascii_digit()).then_some(digits)
}

/// Takes any of the [`MULTIPLIERS`] off a number, and gives the zeros that it stands for.
pub(super) fn split_multiplier(text: &str) -> (&str, usize) {
    let multiplied =
        MULTIPLIERS.iter().find_map(|&(letter, zeros)| Some((text.strip_suffix(letter)?, zeros)));
    let (number, zeros) = multiplied.unwrap_or((text, 0));
    (number.trim_end(), zeros)
}

/// Drops what stands between the thousands of a whole number, or gives None if it is not one.
pub(super) fn whole_digits(text: &str) -> Option<String> {
    let groups: Vec<&str> = text.split(|c: char| c == ',' || c.is_whitespace()).collect();
    let digits = groups.concat().replace('_', "");
    let is_number = !digits.is_empty()
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && groups[1..].iter().all(|group| group.len() == 3);
    is_number.then_some(digits)
}

/// Guesses what the writer meant, so as to suggest how to write it.
fn not_an_amount(text: &str) -> Mistake {
    const CURRENCIES: [&str; 7] = ["$", "€", "£", "¥", "usd", "eur", "gbp"];
    let lower = text.to_lowercase();
    if CURRENCIES.iter().any(|sign| lower.starts_with(sign) || lower.ends_with(sign)) {
        return Mistake::new(
            format!("`{text}` is money, but what it counts has no `symbol`"),
            "write `meters: { usd: { symbol: $ } }`, and give the limit `meter: usd`",
        );
    }
    let is_numeric = |letter: char| letter.is_ascii_digit() || "._, ".contains(letter);
    let suggestion = match lower.trim_start_matches(is_numeric) {
        "" if text.contains(['.', ',']) => {
            "write digits, like `1000` or `1_000`; for a fraction use a longer period, like `3/2s`"
        }
        "m" | "g" | "b" | "bn" => "write `k` for thousands, `M` for millions or `G` for billions",
        unit if unit.len() < lower.len() && unit.ends_with(char::is_alphabetic) => {
            "write digits alone, like `1000` or `2M`; a unit goes under `meter`, like `meter: tokens`"
        }
        _ => "write digits, like `1000`, `1_000` or `2M`",
    };
    Mistake::new(format!("`{text}` is not a whole number"), suggestion)
}

/// Reads a period of fixed length.
pub fn parse_duration(text: &str) -> Result<Period, Mistake> {
    match parse_period(text)? {
        Period::Months(_) => Err(Mistake::new(
            format!("`{text}` has no fixed length"),
            "write it in days, like `30days`",
        )),
        fixed => Ok(fixed),
    }
}

/// Reads a length of time that a flag or a caller gives.
pub fn parse_timeout(text: &str) -> Result<Duration, Mistake> {
    parse_duration(text).map(|period| Duration::from_millis(period.length()))
}

/// Reads a period, such as `min`, `10s` or `2 hours`.
fn parse_period(text: &str) -> Result<Period, Mistake> {
    let text = text.trim().to_lowercase();
    let (factor, word) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let factor = if factor.is_empty() { Ok(1) } else { parse_amount(factor) };
    let is_word = !word.is_empty() && word.chars().all(char::is_alphabetic);
    let Some(factor) = factor.ok().filter(|&factor| factor > 0 && is_word) else {
        return Err(Mistake::new(
            format!("`{text}` is not a period"),
            "write one unit, with a whole number above 0 if you like: `min`, `10s`, `90min`",
        ));
    };
    let (unit, _) = UNITS
        .iter()
        .find(|(_, spellings)| spellings.contains(&word))
        .ok_or_else(|| Mistake::unknown("unit", word, UNITS.iter().map(|(unit, _)| unit.name())))?;
    let period = unit.period().times(factor);
    if period.length() > Period::MAX_LENGTH {
        return Err(Mistake::new(
            format!("`{text}` is too long"),
            "the longest period is 10 years",
        ));
    }
    Ok(period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_mean_the_same() {
        let expected = Rate { count: 1_000, period: Period::Fixed(60_000) };
        for text in [
            "1000/min",
            "1000/m",
            "1000/Minute",
            "1_000 / MIN",
            "1,000 per minute",
            "1 000/60s",
            "1000/1min",
            "1000r/m",
            "1000 requests per 60 seconds",
            "1\u{a0}000/min",
            "1k/min",
            "1 K requests per minute",
        ] {
            assert_eq!(parse_rate(text, &Options::default()), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_letter_multiplies_an_amount() {
        for (text, amount) in [("10k", 10_000), ("2M", 2_000_000), ("1.25G", 1_250_000_000)] {
            let rate = parse_rate(&format!("{text}/min"), &Options::default());
            assert_eq!(rate.unwrap().count, amount);
        }
    }

    #[test]
    fn doubtful_rates_are_refused_with_their_cause() {
        for (text, cause) in [
            ("60", "`60` is not a rate"),
            ("1.000/min", "`1.000` is not a whole number"),
            ("1,5/s", "`1,5` is not a whole number"),
            ("-1/s", "`-1` is not a whole number"),
            ("10m/day", "`10m` is not a whole number"),
            ("1.500k/day", "`1.500k` is not a whole number"),
            ("k/day", "`k` is not a whole number"),
            ("9007200G/day", "`9007200G` is too large"),
            ("9007199254740993/s", "`9007199254740993` is too large"),
            ("5/0s", "`0s` is not a period"),
            ("5/1h30m", "`1h30m` is not a period"),
            ("5/1.5h", "`1.5h` is not a period"),
            ("5/60", "`60` is not a period"),
            ("5/", "`` is not a period"),
            ("5/11years", "`11years` is too long"),
            ("5/minuet", "unknown unit `minuet`"),
        ] {
            assert_eq!(parse_rate(text, &Options::default()).unwrap_err().cause, cause);
        }
    }
}
