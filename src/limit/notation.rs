//! How the amounts of a meter are written for people.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

/// Turns the whole numbers that are counted into amounts such as `$12.50`. The default leaves them
/// as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notation {
    /// The symbol of a currency. It is empty for anything else.
    pub symbol: CompactString,
    /// With 6, what is counted is millionths.
    pub decimals: u8,
}

impl Notation {
    /// Amounts are written as they are counted.
    pub const PLAIN: &Self = &Self { symbol: CompactString::const_new(""), decimals: 0 };

    pub fn is_plain(&self) -> bool {
        self.decimals == 0 && !self.is_money()
    }

    pub fn is_money(&self) -> bool {
        !self.symbol.is_empty()
    }

    /// Gives what one whole unit, such as a dollar, is counted as.
    pub fn unit(&self) -> u64 {
        10_u64.pow(self.decimals.into())
    }

    /// Writes an amount exactly and with no symbol, as in `100`, `12.50` or `0.000315`.
    pub fn number(&self, amount: u64) -> String {
        if self.decimals == 0 {
            return amount.to_string();
        }
        let (whole, fraction) = (amount / self.unit(), amount % self.unit());
        let decimals = usize::from(self.decimals);
        let fraction = format!("{fraction:0decimals$}");
        let shortest = if self.is_money() { decimals.min(2) } else { 1 };
        match fraction.trim_end_matches('0').len() {
            0 => whole.to_string(),
            length => format!("{whole}.{}", &fraction[..length.max(shortest)]),
        }
    }

    /// Writes an amount with its symbol, as in `$12.50` or `CHF 100`.
    pub fn show(&self, amount: u64) -> String {
        self.with_symbol(&self.number(amount))
    }

    pub fn with_symbol(&self, number: &str) -> String {
        let gap = if self.symbol.ends_with(char::is_alphabetic) { " " } else { "" };
        format!("{}{gap}{number}", self.symbol)
    }

    /// Writes an amount with what it is an amount of, as in `600 tokens` or `$12.50`.
    pub fn show_with_meter(&self, amount: u64, meter: Option<&str>) -> String {
        match meter.filter(|_| !self.is_money()) {
            Some(meter) => format!("{} {meter}", self.number(amount)),
            None => self.show(amount),
        }
    }

    /// Writes an amount that may be negative, as in `-$5`.
    pub fn show_signed(&self, amount: i64) -> String {
        format!("{}{}", if amount < 0 { "-" } else { "" }, self.show(amount.unsigned_abs()))
    }
}
