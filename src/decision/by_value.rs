//! Notes the `per` values that calls use, and reads a client's usage of each from its counters.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap, fmt, ptr};

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Account, AccountLimit, LimitState, Limiter, Subject,
    account::USAGE_TIMEOUT,
    look,
    planner::{self, Planned},
    rules,
};
use crate::{
    activity::{
        history::History,
        used_values::{MAX_VALUES, ValueList, level_of, score_of, span_of},
    },
    counters::{Cause, Outcome, Plan},
    directory::{Client, DirectoryRecord},
    limit::Millis,
    policy::{
        Domain, PerValue, Rule, ValueForm,
        attribute::{TENANT, TIER},
        lowercase, write_pairs,
    },
    storage::{Key, StoreError},
};

/// A counter that lasts this long may never be used again, so its note must not be put off.
const LONG_LIVED: Millis = 3_600_000;

/// The `per` values of one counter, by attribute, as they may be stored and shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CounterValues(BTreeMap<String, String>);

impl CounterValues {
    /// Gives the values of the counter that this call has under this key. If the call lacks some,
    /// it gives the others.
    pub(super) fn of_counter(rule: &Rule, subject: &Subject<'_>, key: Key) -> Self {
        let shown = |values: &[PerValue<'_>]| {
            let domain = subject.domain;
            Self(values.iter().map(|it| (it.attribute.into(), it.shown(domain).into())).collect())
        };
        let mut found = None;
        planner::each_key(
            rule,
            subject,
            subject.client.key(&subject.domain.name),
            |own, values| {
                if own == key {
                    found = Some(shown(values));
                }
            },
        );
        found.unwrap_or_else(|| subject.with_all_values(rule, shown))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn as_values(&self, domain: &Domain) -> Vec<PerValue<'_>> {
        self.0.iter().map(|(name, text)| PerValue::of_shown(domain, name, text)).collect()
    }

    /// Gives the part of a rule that holds for these values.
    pub(super) fn rule_under<'a>(&self, rule: &'a Rule, domain: &Domain) -> &'a Rule {
        rule.for_values(&self.as_values(domain))
    }
}

/// Writes the values as `where` takes them.
impl fmt::Display for CounterValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&write_pairs(&self.0))
    }
}

/// Makes the value that this call has for an attribute under `per`.
pub(super) fn per_value<'v>(subject: &Subject<'_>, name: &'v str, text: &'v str) -> PerValue<'v> {
    let form = if subject.is_captured(name) { ValueForm::Caseless } else { ValueForm::Exact };
    PerValue { attribute: name, text, form }
}

impl Subject<'_> {
    /// Gives `read` every value that the call has for any attribute under the rule's `per`.
    fn with_all_values<T>(&self, rule: &Rule, read: impl FnOnce(&[PerValue<'_>]) -> T) -> T {
        let lists = rule.options.per.iter().map(|name| (name, self.counted_values(name)));
        let lists = lists.collect_vec();
        let values = lists
            .iter()
            .flat_map(|(name, texts)| texts.iter().map(|text| per_value(self, name, text)));
        read(&values.collect_vec())
    }

    /// Gives the part of a rule that holds for a call that lacks an attribute of its `per`. The
    /// values that the call does have still choose the size.
    pub(super) fn rule_without_per<'r>(&self, rule: &'r Rule) -> &'r Rule {
        match rule.by_value {
            Some(_) => self.with_all_values(rule, |values| rule.for_values(values)),
            None => rule,
        }
    }

    /// Gives each different part of a rule that holds for one of this call's counters.
    pub(super) fn rules_of_counters<'r>(&self, rule: &'r Rule) -> Vec<&'r Rule> {
        let mut rules = Vec::new();
        let client_key = self.client.key(&self.domain.name);
        if !planner::each_key(rule, self, client_key, |_, it| rules.push(rule.for_values(it))) {
            rules.push(self.rule_without_per(rule));
        }
        rules.into_iter().unique_by(|&rule| ptr::from_ref(rule)).collect()
    }

    /// Says whether the rule's limit counts these values of its `per`, which may be `unlimited`.
    pub(super) fn counts(&self, rule: &Rule, texts: &[Cow<'_, str>]) -> bool {
        let pairs = rule.options.per.iter().zip(texts);
        let values = pairs.map(|(name, text)| per_value(self, name, text)).collect_vec();
        rules::of_client(self)
            .into_iter()
            .any(|(_, whole)| whole.number == rule.number && !whole.for_values(&values).unlimited)
    }

    /// Says whether this client's usage of a rule is listed by value. A pool lists only tenants'.
    fn lists_values_of(&self, rule: &Rule) -> bool {
        rule.options.per.iter().any(|name| ![TENANT, TIER].contains(&&**name))
            && (!rule.shared || matches!(self.client, Client::Tenant(_)))
    }

    fn value_list(&self, rule: &Rule) -> ValueList {
        let counter = hex::encode(rule.counter.0);
        let parts =
            ["", "values", &counter].into_iter().chain(rule.options.per.iter().map(|it| &**it));
        ValueList {
            name: self.client.key(&self.domain.name).beside(parts),
            span: span_of(&rule.limit),
        }
    }
}

impl Limiter {
    /// Notes the values of the counters that a call has found in use, if that tells something new.
    pub(super) fn note_values(
        &self,
        subject: &Subject<'_>,
        rules: &[&Rule],
        plan: &Plan,
        outcome: &Outcome,
    ) {
        for ((rule, counter), reading) in rules.iter().zip(&plan.counters).zip(&outcome.readings) {
            if !subject.lists_values_of(rule) || reading.used == 0 {
                continue;
            }
            let level = level_of(reading.used, &rule.limit);
            let used_before = reading.used.saturating_add_signed(-reading.change);
            let is_urgent = level != level_of(used_before, &rule.limit)
                && rule.limit.rate.period.length() >= LONG_LIVED
                && matches!(subject.client, Client::Tenant(_));
            let score = score_of(&rule.limit, reading.at, reading.at + reading.full_in, level);
            let name = (counter.key, counter.id, rule.shared.then_some(subject.client));
            self.metrics.activity.values.note(name, reading.at, score, is_urgent, || {
                let row = (counter.key, CounterValues::of_counter(rule, subject, counter.key));
                (subject.value_list(rule), serde_json::to_string(&row).expect("text can be JSON"))
            });
        }
    }
}

/// What a client has used of a limit under one combination of `per` values.
pub struct ValueUsage<'a> {
    /// This is empty for the counter of the calls that lack an attribute under `per`.
    pub values: CounterValues,
    /// This is the part of the limit's rule that holds for the values.
    pub rule: &'a Rule,
    /// This is None if the values are not counted, or are secrets that no call has lately brought.
    pub state: Option<LimitState<'a>>,
}

impl ValueUsage<'_> {
    fn is_in_use(&self) -> bool {
        self.state.is_some_and(|it| it.reading.used > 0 || it.reading.cause == Cause::Cooldown)
    }

    /// Gives a rank that is higher for a counter that is fuller.
    fn fullness(&self) -> Option<(u128, u64)> {
        let LimitState { rule, reading } = self.state?;
        let share = (u128::from(reading.used) << 64).checked_div(rule.limit.size().into());
        Some((share.unwrap_or(1 << 64), reading.used))
    }
}

impl<'a> Account<'a> {
    /// Adds the usage by value to those of the client's limits that have several counters.
    pub async fn add_values(
        &self,
        limiter: &Limiter,
        history: &History,
        record: &DirectoryRecord,
        limits: &mut [AccountLimit<'a>],
    ) -> Result<(), StoreError> {
        let subject = &self.subject;
        for limit in
            limits.iter_mut().filter(|it| it.state.is_none() && subject.lists_values_of(it.rule))
        {
            let counted = limit.rule.with_value_rules().filter(|rule| !rule.unlimited);
            let counted = counted.unique_by(|rule| (rule.counter, span_of(&rule.limit)));
            let lists = counted.map(|rule| subject.value_list(rule)).collect_vec();
            let noted = history.used_values(&lists).await?;
            let noted = noted.iter().filter_map(|row| serde_json::from_str(row).ok()).collect();
            limit.by_value = self.read_values(limiter, limit.rule, noted, record).await?;
        }
        Ok(())
    }

    /// Reads the counters that have been `noted`, and those whose values are named somewhere.
    async fn read_values(
        &self,
        limiter: &Limiter,
        rule: &'a Rule,
        noted: Vec<(Key, CounterValues)>,
        record: &DirectoryRecord,
    ) -> Result<Vec<ValueUsage<'a>>, StoreError> {
        let Subject { domain, client, .. } = self.subject;
        let client_key = client.key(&domain.name);
        let mut named: HashMap<CounterValues, Option<Key>> = HashMap::default();
        for values in self.named_values(rule, record) {
            let plain = Some(values.as_values(domain));
            let plain = plain.filter(|plain| plain.iter().all(|it| it.form != ValueForm::Hashed));
            let key = plain.map(|plain| planner::key_of(rule, &self.subject, client_key, &plain));
            named.insert(values, key);
        }
        let mut rows = Vec::new();
        for (key, values) in noted.into_iter().unique_by(|(key, _)| *key) {
            let values = if key == client_key { CounterValues::default() } else { values };
            rows.push((named.remove(&values).is_some(), values, Some(key)));
        }
        rows.extend(named.into_iter().map(|(values, key)| (true, values, key)));

        let mut planned = Planned::default();
        let rows = rows.into_iter().map(|(is_named, values, key)| {
            let rule = values.rule_under(rule, domain);
            let place = key.filter(|_| !rule.unlimited).map(|key| {
                planned.look_at(rule, &self.subject, key);
                planned.rules.len() - 1
            });
            (is_named, values, rule, place)
        });
        let rows = rows.collect_vec();
        let states = look(&limiter.store.exact(), planned, Some(USAGE_TIMEOUT)).await?;
        let usages = rows.into_iter().filter_map(|(is_named, values, rule, place)| {
            let usage = ValueUsage { values, rule, state: place.map(|place| states[place]) };
            (is_named || usage.is_in_use()).then_some(usage)
        });
        Ok(usages.sorted_by_cached_key(|it| (Reverse(it.fullness()), it.values.clone())).collect())
    }

    /// Lists the values that the rule's selectors and the tenant's keys name in full. A pool's are
    /// left out, since they may be other clients'.
    fn named_values(&self, rule: &Rule, record: &DirectoryRecord) -> Vec<CounterValues> {
        let Subject { domain, client, .. } = self.subject;
        let complete = |value_of: &dyn Fn(&str) -> Option<String>| {
            let pairs =
                rule.options.per.iter().map(|name| Some((name.to_string(), value_of(name)?)));
            pairs.collect::<Option<_>>().map(CounterValues)
        };
        let selectors = rule.with_value_rules().filter_map(|rule| rule.selector.as_ref());
        let selected = selectors.filter_map(|selector| {
            complete(&|name| {
                let value = selector.only_value(name)?;
                Some(if domain.endpoints.captures(name) { lowercase(&value).into() } else { value })
            })
        });
        let in_directory =
            record.key_attributes.iter().filter(|it| !record.revoked.contains(&it.key));
        let in_directory =
            in_directory.filter_map(|key| complete(&|name| key.get(name).map(Into::into)));
        let in_policy = domain.keys.iter().filter(|(hash, key)| {
            Client::Tenant(&key.tenant) == client && !record.revoked.contains(hash)
        });
        let in_policy = in_policy.filter_map(|(_, key)| {
            complete(&|name| {
                let (_, text) =
                    key.attributes.iter().find(|(it, _)| it.eq_ignore_ascii_case(name))?;
                let value = PerValue { attribute: name, text, form: ValueForm::Exact };
                Some(value.shown(domain).into())
            })
        });
        let of_keys = in_directory.chain(in_policy).unique().take(MAX_VALUES);
        selected.chain(of_keys).filter(|_| !rule.shared).collect()
    }
}
