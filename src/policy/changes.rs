//! Says in sentences what differs between two versions of a domain, for `weir diff` and for the log
//! and the audit log of a reload.

mod effects;
mod limits;

use std::fmt::{self, Display};

use foldhash::HashSet;
use itertools::Itertools;
use serde::Serialize;

use self::effects::Holder;
use super::{Domain, HeaderFamily, HistorySettings, Inventory, KeyHash, Topic};

/// One difference between two versions of a policy.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct PolicyChange {
    pub domain: String,
    /// This names what has changed, and `what` ends the sentence.
    pub subject: String,
    pub what: String,
    /// Clients' usage is forgotten, which whoever made the edit may not have meant.
    pub loses_usage: bool,
    /// This names what may have been set at run time, and would no longer have an effect.
    pub drops: Option<String>,
}

impl Display for PolicyChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.subject, self.what)
    }
}

impl PolicyChange {
    fn new(domain: &str, subject: String, what: String) -> Self {
        Self { domain: domain.into(), subject, what, loses_usage: false, drops: None }
    }

    /// Makes the change of a domain as a whole.
    pub fn of_domain(domain: &str, what: impl Into<String>) -> Self {
        Self::new(domain, format!("domain {domain}"), what.into())
    }

    /// Adds to the sentence how usage is lost.
    pub fn losing(self, how: impl Display) -> Self {
        Self { what: format!("{}; {how}", self.what), loses_usage: true, ..self }
    }

    pub fn dropping(self, what: impl Display) -> Self {
        Self { drops: Some(what.to_string()), ..self }
    }

    pub fn is_loss(&self) -> bool {
        self.loses_usage || self.drops.is_some()
    }

    /// Describes each topic that came, changed or went, and each list that has another order. The
    /// change of a topic passes through `add_effects`.
    pub fn of_inventories(
        domain: &str,
        [old, new]: [&Inventory; 2],
        add_effects: impl Fn(&Topic, Self) -> Self,
    ) -> Vec<Self> {
        let topics = old.facts.keys().merge(new.facts.keys()).dedup();
        let of_topics = topics.filter_map(|topic| {
            let [was, is] = [old, new].map(|it| it.facts.get(topic).map(String::as_str));
            let what = match (was, is) {
                _ if was == is => return None,
                (Some(was), Some(is)) => format!("changed from {was} to {is}"),
                (None, Some("")) => "added".into(),
                (None, Some(is)) => format!("added: {is}"),
                (Some("") | None, None) => "removed".into(),
                (Some(was), None) => format!("removed; it was {was}"),
            };
            Some(add_effects(topic, Self::new(domain, format!("{topic} ({domain})"), what)))
        });
        let of_orders = old.orders.iter().filter_map(|(list, was)| {
            let (earlier, later) = first_swap(was, new.orders.get(list)?)?;
            let what = format!("changed: {later} now comes before {earlier}");
            Some(Self::new(domain, format!("the order of {list} ({domain})"), what))
        });
        of_topics.chain(of_orders).collect()
    }
}

/// Finds two names that both lists have, but in another order. They are given in the old order.
fn first_swap<'a>(old: &'a [String], new: &'a [String]) -> Option<(&'a String, &'a String)> {
    let [in_old, in_new] = [old, new].map(HashSet::from_iter);
    let kept = old.iter().filter(|name| in_new.contains(name));
    kept.zip(new.iter().filter(|name| in_old.contains(name))).find(|(was, is)| was != is)
}

/// Lists what differs between two versions of a domain, in a steady order. With no `old` one, it
/// lists all that the domain has.
pub fn changes(old: Option<&Domain>, new: &Domain) -> Vec<PolicyChange> {
    let headers = vec![HeaderFamily::XRateLimit];
    let history = Some(HistorySettings::default());
    let bare = Domain { name: new.name.clone(), headers, history, ..Domain::default() };
    let (is_new, old) = (old.is_none(), old.unwrap_or(&bare));

    let (was, name) = (&old.name, &new.name);
    let respelt = (was != name).then(|| {
        PolicyChange::new(name, format!("domain {was}"), format!("is now written {name}")).losing(
            format_args!(
                "every count in it starts afresh; to get the usage back, write {was} again, which \
             callers may spell either way"
            ),
        )
    });
    let inventories = [old, new].map(Inventory::of);
    let of_topics = PolicyChange::of_inventories(name, inventories.each_ref(), |topic, change| {
        if is_new { change } else { add_effects(topic, change, old, new) }
    });
    respelt.into_iter().chain(of_topics).chain(limits::changes(old, new)).collect()
}

fn keeps_fewer_days(old: &Domain, new: &Domain) -> bool {
    old.history.as_ref().zip(new.history.as_ref()).is_some_and(|(old, new)| new.days < old.days)
}

/// Adds what the change of a topic does to usage, and to what was set at run time.
fn add_effects(topic: &Topic, change: PolicyChange, old: &Domain, new: &Domain) -> PolicyChange {
    let versions = [old, new];
    match topic {
        Topic::Tier(name) if new.tier_names.find(name).is_none() => {
            effects::of_move(change, versions.map(|it| Holder::of_tier(it, name)))
                .dropping("any tenant's place in the tier, and any block of it")
        }
        Topic::Tier(name) => effects::of_move(change, versions.map(|it| Holder::of_tier(it, name))),
        Topic::Tenant(name) => {
            effects::of_move(change, versions.map(|it| Holder::of_tenant(it, name)))
        }
        Topic::Setting("default_tier") => {
            effects::of_move(change, versions.map(Holder::by_default))
        }
        Topic::Setting("history") if keeps_fewer_days(old, new) => {
            let what = format!("{}, so its older days are deleted", change.what);
            PolicyChange { what, loses_usage: true, ..change }
        }
        Topic::Setting("unknown_keys") if old.rules().next().is_some() => {
            change.losing("calls with an unknown key go on other counters")
        }
        Topic::Endpoint(name) if new.endpoints.names.find(name).is_none() => {
            change.dropping("any block on this endpoint")
        }
        Topic::Endpoint(_) => match effects::changed_capture(old, new) {
            Some(name) => change.losing(format_args!("the counts for each {name} start afresh")),
            None => change,
        },
        Topic::ApiKey(hash) => effects::of_key(change, KeyHash(*hash), old, new),
        Topic::FormerName(name) if new.limit_names.find(name).is_none() => {
            change.dropping(format_args!("any override that was set for {name}"))
        }
        _ => change,
    }
}
