//! Prices a call before it is planned, so that money is an amount in its intent like any other.

use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::{Amounts, Intent, Subject, planner::Planned};
use crate::{
    counters::Part,
    limit::MAX_AMOUNT,
    policy::{Meter, Price, Rounding},
};

/// The amount of each of a meter's inputs, or None where the call does not name it.
type Inputs = SmallVec<[Option<u64>; 4]>;

/// Priced meters, each with what the inputs of a call add to it.
pub type PricedParts<'a> = Vec<(&'a Meter, ThinVec<Part>)>;

/// What the policy's prices make of a call.
#[derive(Default)]
pub struct Pricing<'a> {
    /// The call's intent with its costs added. It is None if the call names nothing with a price.
    pub intent: Option<Box<Intent<'a>>>,
    /// The call asks for something, and no price matches its value of this attribute.
    pub unmatched: Option<&'a str>,
    /// For an estimate or its settlement, this says what each input adds to each priced meter.
    pub parts: PricedParts<'a>,
}

/// The prices of one meter that could be a call's.
pub struct Candidates<'a> {
    pub prices: SmallVec<[&'a Price; 1]>,
    /// Some value of `by` has no price, or the call has no value. Any price could then be its own.
    pub is_unmatched: bool,
    /// The call has a value of `by`.
    pub has_value: bool,
}

impl<'a> Candidates<'a> {
    pub fn of(meter: &'a Meter, subject: &Subject<'_>) -> Self {
        let values = meter.by.as_ref().map(|by| subject.counted_values(by)).unwrap_or_default();
        let matched: Option<SmallVec<_>> = values.iter().map(|it| meter.price_for(it)).collect();
        let matched = matched.filter(|prices| !prices.is_empty());
        Self {
            is_unmatched: matched.is_none() && meter.by.is_some(),
            has_value: !values.is_empty(),
            prices: matched.unwrap_or_else(|| meter.prices.iter().collect()),
        }
    }

    /// Gives the highest cost of these inputs and its price, so that a client gains nothing by a
    /// second value of `by`, or by one that has no price.
    fn charge(&self, inputs: &Inputs) -> Option<(u64, &'a Price)> {
        let costs = self.prices.iter().map(|&price| (price.cost(inputs, Rounding::Up), price));
        costs.max_by_key(|&(cost, _)| cost)
    }

    /// Gives what comes back for these inputs, which is never more than they were charged.
    fn refund(&self, inputs: &Inputs) -> Option<u64> {
        let costs = self.prices.iter().map(|price| price.cost(inputs, Rounding::Down));
        if self.is_unmatched { costs.min() } else { costs.max() }
    }
}

impl<'a> Pricing<'a> {
    /// Prices the call on each of the domain's meters that has prices.
    pub fn new(subject: &Subject<'a>, intent: &Intent<'a>) -> Self {
        let mut pricing = Self::default();
        for meter in &subject.domain.meters {
            pricing.add(meter, subject, intent);
        }
        pricing
    }

    fn add(&mut self, meter: &'a Meter, subject: &Subject<'a>, intent: &Intent<'a>) {
        let (charged, refunded, reservation) = match intent {
            Intent::Ask(ask) => (&ask.meters, None, &ask.reservation),
            Intent::Report(report) => (&report.spent, Some(&report.refunded), &report.reservation),
            Intent::Usage => return,
        };
        let inputs = named_inputs(meter, charged);
        let candidates = Candidates::of(meter, subject);
        // A request that brings no estimate is better refused now than charged the highest price.
        if let Intent::Ask(ask) = intent
            && candidates.is_unmatched
            && (inputs.is_some() || candidates.has_value && ask.hits.is_some())
        {
            self.unmatched = meter.by.as_deref();
        }

        let charge = inputs.as_ref().and_then(|inputs| candidates.charge(inputs));
        let refund = refunded.and_then(|amounts| candidates.refund(&named_inputs(meter, amounts)?));
        if charge.is_none() && refund.is_none() {
            return;
        }
        let (cost, refund) = (charge.map(|(cost, _)| cost), refund.unwrap_or(0));
        let entry = |amount| ((*meter.name).into(), amount);
        match &mut **self.intent.get_or_insert_with(|| Box::new(intent.clone())) {
            Intent::Ask(ask) => ask.meters.0.extend(cost.map(entry)),
            // A counter takes one amount, so what is spent and what is given back are netted.
            Intent::Report(report) => match cost.and_then(|cost| cost.checked_sub(refund)) {
                Some(spent) => report.spent.0.push(entry(spent.min(MAX_AMOUNT))),
                None => report.refunded.0.push(entry((refund - cost.unwrap_or(0)).min(MAX_AMOUNT))),
            },
            Intent::Usage => {}
        }

        // A settlement that names the priced meter itself gives the whole cost.
        let is_whole = refunded.is_some() && charged.of(&meter.name).is_some();
        if let Some((inputs, (_, price))) = inputs.zip(charge)
            && reservation.is_some()
            && !is_whole
        {
            self.parts.push((meter, parts(meter, price, &inputs)));
        }
    }

    /// Gives the counters of each priced meter their parts, so that a settlement replaces the
    /// estimates of only those inputs that it names.
    pub fn add_parts(&self, Planned { counters, rules }: &mut Planned<'_>) {
        for (meter, parts) in &self.parts {
            for (counter, rule) in counters.iter_mut().zip(&*rules) {
                if rule.options.meter.as_ref() == Some(&meter.name) {
                    counter.parts = parts.clone();
                }
            }
        }
    }
}

/// Gives the amounts of the meter's inputs, or None if the call names none of them.
fn named_inputs(meter: &Meter, amounts: &Amounts<'_>) -> Option<Inputs> {
    let inputs: Inputs = meter.inputs.iter().map(|input| amounts.of(&input.name)).collect();
    inputs.iter().any(Option::is_some).then_some(inputs)
}

/// Divides a cost among the inputs that are named. Each part is what its input adds to the cost of
/// those before it, so that the parts add up exactly.
fn parts(meter: &Meter, price: &Price, inputs: &Inputs) -> ThinVec<Part> {
    let cost_of_first = |count: usize| price.cost(&inputs[..count], Rounding::Up).min(MAX_AMOUNT);
    let named = meter.inputs.iter().enumerate().filter(|&(place, _)| inputs[place].is_some());
    let parts = named.map(|(place, input)| Part {
        tag: input.tag,
        amount: cost_of_first(place + 1) - cost_of_first(place),
    });
    parts.collect()
}
