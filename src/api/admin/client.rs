//! One client: all that decides its calls, and a fresh start.

use axum::{Json, http::StatusCode};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    changes::Changes,
    exceptions::{of_block, of_override},
    names::{Meant, Purpose},
    outcome::{Answer, Topic, record_of},
    request::{Ask, Body, Error, Path},
    tenants::is_listed,
    verdict::{Evidence, Verdict},
};
use crate::{
    activity::{
        List,
        history::{TopRow, Window},
        samples::{SAMPLES_PER_CLIENT, SampleKind},
    },
    counters::{Cause, Fit},
    decision::{Account, AccountLimit, Attributes, RefusedCall},
    directory::{Baseline, Change, Client, Facts, Held, Record, TenantIndex, tier_subject},
    limit::Millis,
    policy::{Domain, KeyHash, Mistake, Origin, Tenant, attribute::TIER},
    storage::StoreError,
};

const MAX_REFUSAL_ROWS: usize = 20;
/// Refused calls are tried again for as long as the list of the last hour can show them.
const REFUSAL_MEMORY: Millis = 65 * 60_000;

pub fn source(in_directory: bool, in_policy: bool) -> &'static str {
    match (in_directory, in_policy) {
        (true, _) => "directory",
        (false, true) => "policy",
        (false, false) => "default",
    }
}

/// What the store remembers of a client's calls, on all replicas.
#[derive(Default)]
struct Past {
    /// The tier that its latest call brought.
    tier: Option<String>,
    /// Whether it is known what tier that call brought, if any.
    knows_tier: bool,
    /// Each refused call with its time, newest first.
    refused: Vec<(RefusedCall, Millis)>,
    refusals: Vec<TopRow>,
}

impl Past {
    async fn read(ask: &Ask, client: &str) -> Result<Self, StoreError> {
        let (history, domain) = (&ask.admin.history, ask.domain().name());
        ask.admin.check_store()?;
        // What cannot be written now, as to a Redis that is full, is written later.
        let _ = history.report(&ask.admin.limiter.metrics.activity).await;
        let tiers = history.latest_tiers(domain, Some(client)).await?;
        let refused =
            history.samples(domain, (SampleKind::Refusal, REFUSAL_MEMORY), client).await?;
        let list = (List::Refused, Window::Hour);
        Ok(Self {
            knows_tier: !tiers.is_empty(),
            tier: tiers.into_values().next().flatten(),
            refused: refused.into_iter().take(SAMPLES_PER_CLIENT).collect(),
            refusals: history.top(domain, list, Some(client), usize::MAX).await?,
        })
    }

    fn shows_activity(&self, record: &Record, limits: &[AccountLimit<'_>]) -> bool {
        let mut own = limits.iter().filter(|it| !it.rule.shared || !it.rule.options.per.is_empty());
        let has_usage = own.any(|it| it.state.is_some_and(|it| it.reading.used > 0));
        has_usage || !record.is_empty() || self.tier.is_some() || !self.refusals.is_empty()
    }
}

/// Whether a client has a record, usage or refusals, as far as the store can tell.
pub async fn is_active(ask: &Ask, client: Client<'_>) -> bool {
    let (Ok(index), Ok(past)) = (ask.index(), Past::read(ask, &client.shown()).await) else {
        return false;
    };
    let Ok(domain) = ask.native_domain() else { return false };
    let (attributes, held) = (Attributes::default(), Held::default());
    let account = Account::new(&ask.admin.limiter, domain, client, (&attributes, &held));
    let (limits, _) = account.limits(&ask.admin.limiter).await;
    past.shows_activity(&record_of(&index, &client.shown()), &limits)
}

fn with_tier(tier: Option<&str>) -> Attributes<'_> {
    tier.map(|tier| (TIER, tier)).into_iter().collect()
}

pub async fn show(ask: Ask, Path(typed): Path<String>) -> Result<Json<Value>, Error> {
    let (domain, index, limiter) = (ask.native_domain()?, ask.index()?, &ask.admin.limiter);
    let asked_tier = ask.tier()?.map(|tier| &**domain.tier_names.get(tier));
    let Meant { subject, revoked_key } = ask.client_meant(&typed, Purpose::Look).await?;
    let (client, record) = (Client::parse(&subject)?, record_of(&index, &subject));
    let is_asked = |key: &KeyHash| Some(key.short()) == ask.parameters.revoked_key;
    let revoked_key = revoked_key.or_else(|| record.revoked.iter().copied().find(is_asked));
    let name = if let Client::Tenant(name) = client { Some(name) } else { None };
    let baseline = Baseline::of(domain, Client::tenant_named(&subject), &record);
    let of_policy = baseline.of_policy.filter(|_| name.is_some());
    let calls_bring_tier = name.is_some() && baseline.tier.is_none() && !domain.tiers.is_empty();

    let past = Past::read(&ask, &subject).await;
    let (has_past, past) = (past.is_ok(), past.unwrap_or_default());
    let (attributes, held) = (with_tier(past.tier.as_deref()), Held::default());
    let account = Account::new(limiter, domain, client, (&attributes, &held));
    let (limits, no_usage) = account.limits(limiter).await;
    let is_listed = name.is_some_and(|name| is_listed(domain, &index, name));
    let is_known = is_listed || past.shows_activity(&record, &limits);
    let verdict = Verdict::new(&Evidence {
        account: &account,
        subject: &subject,
        is_tenant: name.is_some(),
        is_known,
        forecast: account.forecast(limiter, &limits, &past.refused).await,
        refusals: has_past.then_some(&past.refusals),
        has_samples: !past.refused.is_empty(),
    });
    let verdict = match revoked_key {
        Some(key) => verdict.for_revoked_key(domain, key),
        None => verdict,
    };
    let is_unseen = verdict.is_unseen();

    let preview = asked_tier.filter(|&tier| calls_bring_tier && Some(tier) != account.tier());
    let (attributes, held) = (with_tier(preview), Held::default());
    let limits = match preview {
        Some(_) => {
            Account::new(limiter, domain, client, (&attributes, &held)).limits(limiter).await.0
        }
        None => limits,
    };
    let limits = limits.iter().filter(|_| !account.is_exempt());

    let has_tier = record.tier.as_ref().is_some_and(|tier| domain.tier_names.find(tier).is_some());
    let is_brought =
        calls_bring_tier && past.tier.is_some() && past.tier.as_deref() == account.tier();
    let (calendar, usual) = (account.calendar(), &domain.calendar);
    let unreadable = [("usage", no_usage.is_some()), ("refusals", !has_past)];
    let call_tier = account.tier().filter(|_| past.knows_tier);
    let call_tier = call_tier.and_then(|tier| domain.tier_names.find(tier));
    let mut notes = notes(&record, baseline.or_tier(call_tier));
    notes.extend(no_usage.map(|error| format!("Its usage cannot be read: {error}.")));
    Ok(Json(json!({
        "client": subject,
        "is_tenant": name.is_some(),
        "is_listed": is_listed,
        "is_removable": record != record.without_tenant(),
        "verdict": verdict,
        "revoked_key": revoked_key.map(KeyHash::short),
        "similar": if is_unseen { ask.similar_tenants(&subject).await? } else { Vec::new() },
        "tier": {
            "value": account.tier(),
            "from": if is_brought { "calls" } else { source(has_tier, of_policy.is_some()) },
        },
        "calls_bring_tier": calls_bring_tier,
        "preview_tier": preview,
        "timezone": {
            "value": calendar.zone.iana_name().unwrap_or("UTC"),
            "from": source(record.timezone.is_some(), calendar.zone != usual.zone),
        },
        "cycle_day": {
            "value": calendar.cycle_day,
            "from": source(record.cycle_day.is_some(), calendar.cycle_day != usual.cycle_day),
        },
        "keys": keys(domain, &record, of_policy),
        "limits": limits.map(|limit| describe(limit, of_policy)).collect_vec(),
        "overrides": (0..record.overrides.len()).map(|it| of_override(domain, &subject, &record, it)).collect_vec(),
        "blocks": blocks(domain, &index, &subject, &account),
        "refusals": past.refusals[..past.refusals.len().min(MAX_REFUSAL_ROWS)],
        "unreadable": unreadable.iter().filter(|(_, is)| *is).map(|(part, _)| part).collect_vec(),
        "notes": notes,
    })))
}

/// Its own, and those of its tier unless the `allow` list spares it them.
fn blocks(
    domain: &Domain,
    index: &TenantIndex,
    subject: &str,
    account: &Account<'_>,
) -> Vec<Value> {
    let of_tier = account.tier().filter(|_| !account.is_exempt()).map(tier_subject);
    let subjects = [Some(subject), of_tier.as_deref()].into_iter().flatten();
    let blocks = subjects.flat_map(|subject| {
        record_of(index, subject).blocks.into_iter().map(|block| of_block(domain, subject, &block))
    });
    blocks.collect()
}

fn keys(domain: &Domain, record: &Record, of_policy: Option<&Tenant>) -> Vec<Value> {
    let in_policy = of_policy.into_iter().flat_map(|tenant| {
        domain.keys.iter().filter(|(_, key)| key.tenant == tenant.name).map(|(hash, _)| hash)
    });
    let in_policy = in_policy.sorted_by_key(|key| key.0);
    let keys = record.keys.iter().chain(in_policy).chain(&record.revoked).unique().map(|key| {
        let from = source(record.keys.contains(key) || !domain.keys.contains_key(key), true);
        json!({ "key": key.to_string(), "from": from, "revoked": record.revoked.contains(key) })
    });
    keys.collect()
}

fn describe(
    AccountLimit { origin, rule, shadow, state }: &AccountLimit<'_>,
    of_policy: Option<&Tenant>,
) -> Value {
    let as_written = of_policy.and_then(|tenant| tenant.limits.get(rule.number));
    let is_overridden = matches!(origin, Origin::Tenant(_)) && as_written != Some(rule);
    let usage = state.map(|state| {
        json!({
            "used": state.reading.used,
            "reset_after_ms": state.reading.full_in,
            "exceeded": state.reading.fit != Fit::Now,
            "in_cooldown": state.reading.fit != Fit::Now && state.reading.cause == Cause::Cooldown,
            "retry_after_ms": state.wait(),
        })
    });
    json!({
        "name": &*rule.name,
        "sentence": rule.to_string(),
        "from": if is_overridden { "override".to_owned() } else { origin.to_string() },
        "shared": rule.shared,
        "shadow": shadow,
        "size": rule.limit.size(),
        "usage": usage,
    })
}

/// What the directory says to no effect.
fn notes(record: &Record, baseline: Baseline<'_>) -> Vec<String> {
    let Baseline { domain, of_policy, .. } = baseline;
    let lost_tier =
        record.tier.iter().filter(|tier| domain.tier_names.find(tier).is_none()).map(|tier| {
            let instead = if of_policy.is_some() {
                "the one that the policy gives it"
            } else {
                "the default tier"
            };
            format!("The policy no longer has its tier `{tier}`, so it gets {instead}.")
        });
    let laid = record.overrides.iter().zip(baseline.lay(&record.overrides));
    let idle = laid.filter_map(|(it, rule)| {
        Some(format!(
            "The override of `{}` has no effect, since {}.",
            it.limit,
            rule.err()?.cause()
        ))
    });
    lost_tier.chain(idle).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResetBody {
    limit: Option<String>,
    reason: Option<String>,
}

pub async fn reset(ask: Ask, Path(typed): Path<String>, Body(body): Body<ResetBody>) -> Changes {
    let shown = ask.client_named(&typed, Purpose::Change).await?;
    let (domain, client, limiter) =
        (ask.native_domain()?, Client::parse(&shown)?, &ask.admin.limiter);
    let author = ask.author("reset", body.reason.as_deref())?;
    let (attributes, held) = (Attributes::default(), Held::default());
    let account = Account::new(limiter, domain, client, (&attributes, &held));
    let rules = account.resettable(body.limit.as_deref());
    if let (Some(name), true) = (&body.limit, rules.is_empty()) {
        let is_shared =
            domain.limit_names.find(name).is_some_and(|it| domain.shared.get(it).is_some());
        return Err(match is_shared {
            true => Error::invalid(format_args!(
                "`{name}` is shared by all clients, so it is not one's to reset"
            )),
            false => {
                Mistake::unknown("limit", name, account.resettable(None).iter().map(|it| &*it.name))
                    .into()
            }
        });
    }

    let (limits, _) = account.limits(limiter).await;
    account.reset(limiter, &rules).await?;
    let mut change = Change::new(&author, &client.to_string());
    let limits =
        limits.iter().filter(|limit| rules.iter().any(|rule| rule.number == limit.rule.number));
    let used =
        limits.map(|it| (it.rule.name.to_string(), it.state.map(|state| state.reading.used)));
    change.before = used
        .map(|(name, used)| (name, used.map_or("any use".into(), |it| format!("{it} used"))))
        .collect();
    change.after =
        change.before.keys().map(|name| (name.clone(), "0 used".to_owned())).collect::<Facts>();
    ask.admin.directory.log(domain, &change).await.map_err(|error| {
        let cause = format!("the usage is reset, but the audit log does not say so: {error}");
        Error::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    })?;
    let index = ask.index()?;
    Ok(Json(vec![Answer::new(change, Topic::Reset, domain, &index, &Record::default(), None)]))
}
