//! Reads amounts that have decimals or a currency, such as `$12.50`.

use super::{
    Mistake, parse_amount,
    rate::{split_multiplier, whole_digits},
};
use crate::limit::{MAX_AMOUNT, Notation};

/// Reads an amount of a meter, and gives it as it is counted.
///
/// Money must have its symbol or its meter's name. A bare number could be meant as cents, or be
/// what a shell has left of `$25`.
pub fn parse_metered(text: &str, meter: &str, notation: &Notation) -> Result<u64, Mistake> {
    if notation.is_plain() {
        return parse_amount(text);
    }
    let text = text.trim();
    let number = without_currency(text, meter, notation);
    let amount = parse_decimal(number.unwrap_or(text), notation.decimals, notation)?;
    if number.is_none() && notation.is_money() {
        let example = notation.show(25 * notation.unit());
        return Err(Mistake::new(
            format!("`{text}` has no currency"),
            format!("write it like `25{meter}` or `{example}`, which in a shell needs 'quotes'"),
        ));
    }
    amount.try_into().ok().filter(|&amount| amount <= MAX_AMOUNT).ok_or_else(|| {
        let most = notation.show(MAX_AMOUNT);
        Mistake::new(format!("`{text}` is too large"), format!("the most is {most}"))
    })
}

/// Gives the text without the symbol or the meter's name at either end, if it has one of them.
pub(super) fn without_currency<'a>(
    text: &'a str,
    meter: &str,
    notation: &Notation,
) -> Option<&'a str> {
    let without = |mark: &str| {
        let before = text.split_at_checked(mark.len());
        let after = text.len().checked_sub(mark.len()).and_then(|at| text.split_at_checked(at));
        let mut splits = before.into_iter().chain(after.map(|(rest, end)| (end, rest)));
        splits.find(|(found, _)| found.eq_ignore_ascii_case(mark)).map(|(_, rest)| rest.trim())
    };
    [meter, &notation.symbol].into_iter().filter(|mark| !mark.is_empty()).find_map(without)
}

/// Reads a number such as `1,250.5` or `2.5k`, and gives it times ten to the power of `decimals`.
pub(super) fn parse_decimal(
    text: &str,
    decimals: u8,
    notation: &Notation,
) -> Result<u128, Mistake> {
    let mistake =
        |cause: &str, suggestion: String| Mistake::new(format!("`{text}` {cause}"), suggestion);
    let (number, zeros) = split_multiplier(text);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // `0,075` has a decimal comma, although it has three digits after it.
    let is_readable = !whole.starts_with("0,") && fraction.bytes().all(|it| it.is_ascii_digit());
    let Some(digits) = whole_digits(whole).filter(|_| is_readable) else {
        let example = notation.show(25 * notation.unit() / 2);
        return Err(mistake(
            "is not an amount of this meter",
            format!("write it like `{example}`"),
        ));
    };
    let (significant, places) = (fraction.trim_end_matches('0'), zeros + usize::from(decimals));
    if fraction.len() == 3 && significant.len() < 3 && whole.len() <= 3 && whole != "0" {
        let suggestion = format!("write {whole}{fraction}, or leave out the last zero");
        return Err(mistake("could mean thousands or decimals", suggestion));
    }
    if significant.len() > places {
        return Err(mistake("has too many decimals", format!("write at most {decimals}")));
    }
    Ok(format!("{digits}{significant:0<places$}").parse().unwrap_or(u128::MAX))
}
