//! Reads `meters`, which says how amounts are written and what they cost.

use std::sync::Arc;

use itertools::Itertools;

use super::{
    declare_names,
    options::{parse_meter, read_attribute},
};
use crate::{
    limit::{MAX_AMOUNT, Notation},
    policy::{
        Domain, Glob, KeyHash, Meter, Mistake, Names, Price, PriceInput,
        decimal::{parse_decimal, without_currency},
        lowercase, parse_amount,
        yaml::{Entry, Node},
    },
};

const EXAMPLE: &str = "usd: { symbol: $, prices: { tokens: 15/1M } }";
const PRICE_EXAMPLE: &str = "input: 15/1M";
const MAX_METERS: usize = 32;
const MAX_PRICES: usize = 1_000;
/// The prices of one meter may name this many others.
const MAX_INPUTS: usize = 32;
const MAX_SYMBOL_BYTES: usize = 16;
const MAX_DECIMALS: u8 = 9;
/// Money is counted so finely that to round each call up costs the client next to nothing.
const MONEY_DECIMALS: u8 = 6;
/// A price may have this many more decimals than its meter.
const FURTHER_DECIMALS: u8 = 6;

/// Reads the section, and adds its meters and their inputs to the domain's names.
pub fn read(section: Option<Node<'_>>, domain: &mut Domain) {
    let Some(section) = section else { return };
    let mut declared = Names::default();
    let entries = declare_names(section, EXAMPLE, "meter", &mut declared);
    if entries.len() > MAX_METERS {
        return section.complain(format!("`meters` has more than {MAX_METERS}"), "remove some");
    }
    domain.meters = entries.into_iter().filter_map(|it| read_meter(it, &declared)).collect();
    let inputs = domain.meters.iter().flat_map(|meter| &meter.inputs).map(|input| &input.name);
    for name in domain.meters.iter().map(|meter| &meter.name).chain(inputs) {
        domain.meter_names.add(name);
    }
}

fn read_meter(Entry { name, key, value }: Entry<'_>, declared: &Names) -> Option<Meter> {
    let [symbol, decimals, by, prices] =
        value.fields(EXAMPLE, ["symbol", "decimals", "by", "prices"]);
    let symbol = symbol.and_then(|symbol| symbol.parse("symbol: $", parse_symbol));
    let decimals = decimals.and_then(|decimals| decimals.parse("decimals: 6", parse_decimals));
    let mut meter = Meter {
        name: key.check(parse_meter(name))?,
        notation: Notation {
            symbol: symbol.unwrap_or_default().into(),
            decimals: decimals.unwrap_or(if symbol.is_some() { MONEY_DECIMALS } else { 0 }),
        },
        by: by.and_then(|by| read_attribute(by, "by: model")).map(Into::into),
        inputs: Vec::new(),
        prices: Vec::new(),
    };
    match (by, prices) {
        (Some(by), _) => read_prices_by_value(by, prices, &mut meter, declared),
        (None, Some(prices)) => {
            let price = read_price("*", prices, &mut meter, declared);
            meter.prices.push(price);
        }
        (None, None) => {}
    }
    Some(meter)
}

fn read_prices_by_value(by: Node<'_>, map: Option<Node<'_>>, meter: &mut Meter, declared: &Names) {
    const EXAMPLE: &str = "\"large-*\": { input: 15/1M }";
    let entries = map.into_iter().flat_map(|map| map.entries(EXAMPLE)).collect_vec();
    if !(1..=MAX_PRICES).contains(&entries.len()) {
        let cause = format!("`by` needs 1 to {MAX_PRICES} entries under `prices`");
        return by.complain(cause, format!("write each like `{EXAMPLE}`"));
    }
    for Entry { name, key, value } in entries {
        if let Some(Price { pattern, .. }) = meter.price_for(name) {
            key.warn(
                format!("the price of `{name}` is never used, since `{pattern}` comes first"),
                "put the narrower pattern before the wider one".into(),
            );
        }
        if name.contains(',') {
            key.warn(
                format!("`{name}` is taken as one pattern"),
                "give each value an entry of its own".into(),
            );
        }
        let price = read_price(name, value, meter, declared);
        meter.prices.push(price);
    }
}

/// Reads what each input costs, and adds the inputs that are new to the meter.
fn read_price(pattern: &str, map: Node<'_>, meter: &mut Meter, declared: &Names) -> Price {
    if map.is_empty() {
        let suggestion = format!("write it like `{{ {PRICE_EXAMPLE} }}`, or `{{}}` if it is free");
        map.complain("this price is empty", suggestion);
    }
    // Each input has an amount, which is the price of so many units of it.
    let (mut fractions, mut words) = (Vec::<Option<(u128, u64)>>::new(), Vec::new());
    for Entry { name, key, value } in map.entries(PRICE_EXAMPLE) {
        if value.is_map() && meter.by.is_none() {
            key.complain(
                format!("`{name}` has prices of its own, but the meter has no `by`"),
                "name the attribute that chooses the price, like `by: model`",
            );
            continue;
        }
        let Some(place) = key.check(add_input(name, meter, declared)) else { continue };
        let parse = |text| parse_price(text, meter);
        let Some((amount, units, written)) = value.parse(PRICE_EXAMPLE, parse) else { continue };
        fractions.resize(meter.inputs.len(), None);
        if fractions[place].replace((amount, units)).is_some() {
            key.complain(format!("`{name}` is given twice"), "keep one of the two");
        }
        words.push(format!("{written} {}", meter.inputs[place].name));
    }

    let mut units = fractions.iter().flatten().map(|&(_, units)| units);
    let common = units.try_fold(1, least_common_multiple).unwrap_or_else(|| {
        let cause = "these prices are for numbers of units that have too little in common";
        map.complain(cause, "give them all for the same number, like `/1M`");
        1
    });
    let numerator = |(amount, units): (u128, u64)| amount.saturating_mul((common / units).into());
    Price {
        pattern: Glob::new(&lowercase(pattern)),
        numerators: fractions.into_iter().map(|it| it.map_or(0, numerator)).collect(),
        denominator: u128::from(common) * 10_u128.pow(FURTHER_DECIMALS.into()),
        sentence: if words.is_empty() { "nothing".into() } else { words.join(" and ") },
    }
}

/// Gives None if the multiple is above the largest amount.
fn least_common_multiple(one: u64, other: u64) -> Option<u64> {
    let (mut divisor, mut rest) = (one, other);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (one / divisor).checked_mul(other).filter(|&multiple| multiple <= MAX_AMOUNT)
}

/// Gives the input's place among the meter's, and adds it if it is new.
fn add_input(name: &str, meter: &mut Meter, declared: &Names) -> Result<usize, Mistake> {
    let name: Arc<str> = parse_meter(name)?;
    if let Some(place) = meter.inputs.iter().position(|input| input.name == name) {
        return Ok(place);
    }
    if declared.find(&name).is_some() {
        let cause = format!("`{name}` is under `meters`, so it cannot have a price");
        return Err(Mistake::new(cause, "price the meters that calls report, like `input`"));
    }
    if meter.inputs.len() == MAX_INPUTS {
        let cause = format!("the prices of `{}` name more than {MAX_INPUTS} meters", meter.name);
        return Err(Mistake::new(cause, "remove some"));
    }
    // A receipt has six bytes for the tag.
    meter.inputs.push(PriceInput { tag: KeyHash::of(name.as_bytes()).start() >> 16, name });
    Ok(meter.inputs.len() - 1)
}

/// Reads a price such as `15/1M`, or `0.04` for one unit. It gives the amount with its
/// [`FURTHER_DECIMALS`], the number of units, and both in words.
fn parse_price(text: &str, meter: &Meter) -> Result<(u128, u64, String), Mistake> {
    let Meter { name, notation, .. } = meter;
    let split = text.split_once('/').or_else(|| text.split_once(" per "));
    let (amount, units) =
        split.map_or((text, "1"), |(amount, units)| (amount.trim(), units.trim()));
    let number = without_currency(amount, name, notation).unwrap_or(amount);
    let amount = parse_decimal(number, notation.decimals + FURTHER_DECIMALS, notation)?;
    let count = parse_amount(units).ok().filter(|&count| count > 0).ok_or_else(|| {
        let cause = format!("`{units}` is not a number of units");
        Mistake::new(cause, "write a price like `15/1M` or `0.5/1k`, or `0.04` for one unit")
    })?;
    Ok((amount, count, format!("{} for {units}", notation.with_symbol(number))))
}

fn parse_symbol(symbol: &str) -> Result<&str, Mistake> {
    let is_unfit = |letter: char| {
        letter.is_ascii_digit() || letter.is_control() || " ,/;|=+-".contains(letter)
    };
    if symbol.len() > MAX_SYMBOL_BYTES || symbol.contains(is_unfit) {
        let cause = format!("`{symbol}` cannot be the symbol of a currency");
        return Err(Mistake::new(cause, "write a sign or a few letters, like `$` or `CHF`"));
    }
    Ok(symbol)
}

fn parse_decimals(text: &str) -> Result<u8, Mistake> {
    text.parse().ok().filter(|&decimals| decimals <= MAX_DECIMALS).ok_or_else(|| {
        let cause = format!("`{text}` is not a number of decimals");
        Mistake::new(cause, format!("write 0 to {MAX_DECIMALS}"))
    })
}
