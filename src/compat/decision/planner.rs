//! Turns descriptors into counters, and says what part each has in refusing the call.

use jiff::civil::Weekday;

use super::{
    Descriptor, Statuses,
    status::{Counted, Status},
};
use crate::{
    compat::domain::{DescriptorDomain, RuleMatch, counter_id},
    counters::{Counter, Extras, Op},
    limit::{Calendar, MAX_AMOUNT},
    policy::Mistake,
    storage::Key,
};

/// Finds each descriptor's limit. A rule that another descriptor's rule replaces does not count.
pub fn find_limits<'a>(
    domain: &'a DescriptorDomain,
    descriptors: &'a [Descriptor<'_>],
) -> Vec<Status<'a>> {
    let mut replaced: Vec<&str> = Vec::new();
    let find = |descriptor: &'a Descriptor<'_>| {
        let found = descriptor.limit.is_none().then(|| domain.find(&descriptor.entries)).flatten();
        let rule = found.as_ref().map(|found| found.rule);
        replaced.extend(rule.iter().flat_map(|rule| &rule.replaces).map(|name| &**name));
        match descriptor.limit.or(rule.map(|rule| rule.window)) {
            None => Status::Free,
            Some(_) if rule.is_some_and(|rule| rule.rule.unlimited) => Status::Unlimited,
            Some(window) => Status::Counted(Counted {
                found,
                window,
                in_shadow: rule.is_some_and(|rule| rule.rule.options.shadow.on.is_some()),
                in_quota_mode: domain.settings.quota_mode
                    || rule.is_some_and(|rule| rule.quota_mode),
                exceeded: false,
                used: 0,
                charged: false,
                resets_in: 0,
            }),
        }
    };
    let mut statuses: Vec<Status> = descriptors.iter().map(find).collect();
    for status in &mut statuses {
        if let Status::Counted(Counted { found: Some(RuleMatch { rule, .. }), .. }) = status
            && replaced.contains(&&*rule.name)
        {
            *status = Status::Free;
        }
    }
    statuses
}

/// Gives the calendar of this format, in which every window is counted from the epoch.
pub fn calendar() -> Calendar {
    Calendar { week_start: Weekday::Thursday, ..Calendar::default() }
}

/// Makes one counter for each counted descriptor, in order.
pub fn plan(
    domain: &DescriptorDomain,
    descriptors: &[Descriptor<'_>],
    statuses: &Statuses<'_>,
) -> Result<Vec<Counter>, Mistake> {
    let Statuses { each: statuses, quotas, .. } = statuses;
    let settings = &*domain.settings;
    let can_be_over = |index: usize| {
        matches!(&statuses[index], Status::Counted(counted) if !counted.in_shadow)
            && !descriptors[index].refunds
    };
    // A group that can never be exhausted saves the call.
    let quotas_can_refuse = !settings.shadow && quotas.each_has(can_be_over);
    // The quotas of a lone group refuse like any other limit.
    let quotas_are_limits = quotas_can_refuse && quotas.count() == 1;
    let mut counters: Vec<Counter> = Vec::with_capacity(descriptors.len());
    for (index, (descriptor, status)) in descriptors.iter().zip(statuses).enumerate() {
        let Status::Counted(counted) = status else { continue };
        let start = [&*domain.name, "descriptor"].into_iter();
        let (key, limit, id) = match &counted.found {
            Some(RuleMatch { rule, steps }) => {
                let parts = steps.iter().flat_map(|step| [step.key, step.counted]);
                (Key::new(start.chain(parts)), rule.rule.limit, rule.rule.counter)
            }
            None => {
                let parts = descriptor.entries.iter().flat_map(|(key, value)| [&**key, &**value]);
                let limit = counted.window.limit(settings)?;
                (Key::new(start.chain(parts)), limit, counter_id(&limit))
            }
        };
        let mut counter = Counter {
            key,
            id,
            limit,
            calendar: calendar(),
            op: if descriptor.refunds { Op::Refund } else { Op::Tally },
            amount: descriptor.hits.min(MAX_AMOUNT),
            on_failure: settings.on_store_failure,
            is_global: true,
            extras: None,
            parts: Default::default(),
        };
        let earlier = counters.iter().filter(|other| other.is(&counter) && other.op.asks());
        // A quota in one of several groups refuses nothing by itself.
        let is_alternative = counted.in_quota_mode && !quotas_are_limits;
        let extras = Extras {
            shadow: counted.in_shadow || is_alternative || settings.shadow,
            alternative: is_alternative && quotas_can_refuse && can_be_over(index),
            // Envoy's report of the tokens that a response used looks like any other call.
            is_unconditional: descriptor.refunds || descriptor.hits > 1 && !settings.free_refusals,
            ahead: earlier.map(|other| other.amount).sum(),
            ..Extras::default()
        };
        counter.extras = (extras != Extras::default()).then(|| Box::new(extras));
        counters.push(counter);
    }
    Ok(counters)
}
