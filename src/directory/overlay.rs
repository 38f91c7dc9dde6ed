//! Lays a record over what the policy says.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

use super::{Baseline, Client, Entry, Record, holds};
use crate::{
    limit::Calendar,
    policy::{Domain, Layer, Tenant, parse_zone},
};

/// A tenant with rules of its own, which are too slow to work out for each call.
#[derive(Debug)]
pub struct Compiled {
    /// Each load of a policy makes a new one, so its address tells them apart.
    domain_name: Arc<str>,
    ends: Option<Timestamp>,
    tenant: Arc<Tenant>,
}

/// Keeps what a call has found in the directory for as long as the call lasts.
#[derive(Debug, Default)]
pub struct Held {
    pub entry: OnceLock<Arc<Entry>>,
    pub tenant: OnceLock<Arc<Tenant>>,
}

impl Record {
    /// None leaves the tier to the call. One that the policy has lost gives way to the policy's.
    pub fn tier_in(&self, domain: &Domain, of_policy: Option<&Tenant>) -> Option<usize> {
        let own = self.tier.as_deref().map(|name| domain.tier_names.find(name));
        own.flatten().or(of_policy.map_or(own.and(domain.default_tier), |tenant| tenant.tier))
    }

    pub fn calendar(&self, domain: &Domain, of_policy: Option<&Tenant>) -> Calendar {
        let mut calendar = of_policy.map_or(&domain.calendar, |tenant| &tenant.calendar).clone();
        calendar.cycle_day = self.cycle_day.unwrap_or(calendar.cycle_day);
        if let Some(Ok(zone)) = self.timezone.as_deref().map(parse_zone) {
            calendar.zone = zone;
        }
        calendar
    }
}

impl Entry {
    /// As the policy would have it.
    pub fn tenant_name(&self) -> &str {
        Client::tenant_named(&self.subject)
    }

    pub fn tenant(
        &self,
        domain: &Domain,
        tier_of_call: impl FnOnce() -> Option<usize>,
    ) -> Arc<Tenant> {
        let (record, of_policy) = (&self.record, domain.tenants.get(self.tenant_name()));
        let tier = record.tier_in(domain, of_policy).or_else(tier_of_call);
        if record.overrides.is_empty() && record.timezone.is_none() && of_policy.is_none() {
            return Arc::new(self.compile(domain, None, tier, Timestamp::MIN));
        }
        let now = Timestamp::now();
        let mut compiled = self.compiled.lock();
        compiled.take_if(|it| {
            !Arc::ptr_eq(&it.domain_name, &domain.name)
                || it.tenant.tier != tier
                || !holds(it.ends, now)
        });
        let compiled = compiled.get_or_insert_with(|| {
            Arc::new(Compiled {
                domain_name: Arc::clone(&domain.name),
                ends: record
                    .overrides
                    .iter()
                    .filter_map(|it| it.until)
                    .filter(|&until| now < until)
                    .min(),
                tenant: Arc::new(self.compile(domain, of_policy, tier, now)),
            })
        });
        Arc::clone(&compiled.tenant)
    }

    /// An override that no longer suits the policy has no effect.
    fn compile(
        &self,
        domain: &Domain,
        of_policy: Option<&Tenant>,
        tier: Option<usize>,
        now: Timestamp,
    ) -> Tenant {
        let record = &self.record;
        let mut rules = of_policy.map(|tenant| tenant.limits.rules().to_vec()).unwrap_or_default();
        let overrides = record.overrides.iter().filter(|it| holds(it.until, now));
        for rule in (Baseline { domain, of_policy, tier }).lay(overrides).into_iter().flatten() {
            rules.retain(|other| other.number != rule.number);
            rules.push(rule);
        }
        Tenant {
            name: Arc::clone(&self.subject),
            tier,
            calendar: record.calendar(domain, of_policy),
            shadow: of_policy.and_then(|tenant| tenant.shadow),
            limits: Layer::new(rules),
        }
    }
}
