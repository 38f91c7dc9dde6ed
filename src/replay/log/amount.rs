//! Parses a cost or a meter's amount, as logs and spreadsheets write it.

use crate::policy::parse_amount;

const CURRENCIES: [char; 6] = ['$', '€', '£', '¥', ' ', '\u{a0}'];

/// What the text of an amount stands for.
pub enum LoggedAmount {
    Whole(u64),
    /// It may be a whole number, but which one depends on how a spreadsheet was set up.
    Unclear,
    /// It is a fraction, or no number.
    Other,
}

impl LoggedAmount {
    pub fn parse(text: &str) -> Self {
        let text = text.trim_matches(CURRENCIES);
        // Three zeros are not stripped, since `1.000` is a thousand in some countries.
        let zeros = [".0", ",0", ".00", ",00"];
        let whole = zeros.iter().find_map(|zeros| text.strip_suffix(zeros)).unwrap_or(text);
        if let Ok(amount) = parse_amount(whole) {
            return Self::Whole(amount);
        }
        let has_points_for_commas = || parse_amount(&whole.replace('.', ",")).is_ok();
        match scientific(text) {
            Some(amount) => amount,
            None if !whole.starts_with('0') && has_points_for_commas() => Self::Unclear,
            None => Self::Other,
        }
    }
}

/// Parses a number like `4.01E+02`. It is unclear if its last digits may have been rounded away.
fn scientific(text: &str) -> Option<LoggedAmount> {
    let (mantissa, exponent) = text.split_once(['E', 'e'])?;
    let (first, decimals) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let Some((last, fraction)) = decimals.split_at_checked(exponent.parse().ok()?) else {
        return Some(LoggedAmount::Unclear);
    };
    let amount = parse_amount(&format!("{first}{last}")).ok()?;
    fraction.bytes().all(|digit| digit == b'0').then_some(LoggedAmount::Whole(amount))
}
