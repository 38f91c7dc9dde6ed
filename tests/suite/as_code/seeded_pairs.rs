//! `weir diff` finds a change between two policies exactly when they differ.

use std::{collections::BTreeSet, env};

use serde_json::Value;
use weir::compat::changes;

use super::parse;

/// Each `‹a¦b›` is a choice between texts that mean different things, whatever the other choices.
const NATIVE: &str = r#"
domain: ‹api¦API¦shop›
‹¦help: a¦help: b›
headers: ‹x-ratelimit¦[]¦[ietf]¦[ietf, x-ratelimit]›
forward_auth: { attributes: ‹{}¦{ user: X-A }¦{ user: X-B }¦{ team: X-A }›, ‹¦hits: X-Cost› }
history: ‹true¦false¦{ days: 7 }¦{ by: user }¦{ by: [user, team] }›
unknown_keys: ‹anonymous¦default_tier›
timezone: ‹UTC¦Asia/Tokyo›
cycle_day: ‹1¦2›
‹¦shadow: false¦shadow: true¦shadow: true
enforce_for: [a, b]¦shadow: true
enforce_for: [a and b]›
on_store_failure: ‹local¦allow¦deny›
endpoints: { ‹a: /a, b: /b¦b: /b, a: /a¦a: GET /a, b: /b¦a: [/a, /c], b: /b¦a: [], b: /b›, ‹¦c: /c› }
meters:
  usd:
    symbol: ‹$¦US$›
    decimals: ‹2¦6›
    by: ‹model¦engine›
    prices: { ‹a*: {}, "*b": {}¦"*b": {}, a*: {}¦a*: {}›, c: { ‹input: 1/1M¦input: 2/1M¦input: 1/1k¦cached: 1/1M› } }
  ‹¦eur: { prices: { input: 1 } }¦eur: { prices: { input: 2 } }›
default_tier: ‹free¦pro›
limits:
  plain:
    ‹rate: 9/min¦rate: 8/min¦rate: 9/hour¦quota: 9/min¦rate: 9/min
    burst: 9¦rate: 9/min
    burst: 10›
    endpoint: ‹[]¦a¦[a, b]›
    match: ‹{}¦{ user: a }¦{ user: [a, b] }¦{ user: a or b }¦{ api_key: a }¦{ api_key: b }›
    except: ‹{}¦{ user: a }¦{ session: a }¦{ session: b }›
    per: ‹[]¦user¦remote_address/24¦remote_address/24/56›
    ‹¦message: a¦message: none›
    ‹¦headers: []¦headers: ietf›
    cost: ‹{}¦{ a: 2 }¦{ b: 2 }¦{ a: 3 }›
    count: ‹{}¦{ status: 401 }¦{ status: 4xx }›
    cooldown: ‹0¦1min¦[1min, 1hour]›
    ‹¦shadow: false¦shadow: true¦shadow: true
    enforce_for: a›
    ‹¦on_store_failure: local¦on_store_failure: deny›
    ‹¦scope: region›
    formerly: ‹[]¦old¦[old, mid]¦[mid, old]›
  sized: { rate: 9/s, per: user, where: ‹{}¦{ user=a: 1 }¦{ user=a: 2 }¦{ user=b: 1 }¦{ user=a: unlimited }› }
  paced: { pace: 9/s, queue: ‹1¦2› }
  jobs: { concurrent: ‹1¦2›, lease: ‹1min¦2min› }
  metered: { rate: 9/s, meter: ‹input¦output› }
  budget: { quota: ‹9usd¦9.50usd›/month, meter: usd, soft: ‹false¦true›, notify: ‹[]¦80%¦[80%, 100%]› }
  credits: { balance: ‹usd¦requests¦input› }
tiers:
  free: { ‹¦jobs: 3¦jobs: unlimited› }
  pro: { jobs: unlimited }
  ‹¦gold:¦anonymous:›
shared:
  pool: { rate: 99/s, ‹¦fair: true¦fair: true, weight: { pro: 2 }¦fair: true, weight: { free: 2 }› }
  backend:
    rate: 99/s
    priority: ‹{}¦{ tier: [pro] }¦{ tier: [pro, free] }¦{ tier: [[pro, free]] }¦{ tier: [free, pro] }¦{ user: pro }›
    ‹¦adapt: { latency: 1s }¦adapt: { latency: 2s }¦adapt: { errors: 5% }¦adapt: { errors: 5%, floor: 20% }›
tenants:
  ‹acme¦Acme›:
    tier: ‹free¦pro›
    keys: ‹[]¦a¦b¦{ key: a, attributes: { team: a } }¦{ key: a, attributes: { token: a } }¦{ key: a, attributes: { token: b } }›
    ‹¦timezone: Europe/Berlin¦cycle_day: 9›
    ‹¦shadow: true¦shadow: false›
  globex: { tier: pro, limits: { ‹¦jobs: 4¦jobs: { message: a }¦jobs: { per: a }¦jobs: { per: b }› } }
allow: { addresses: ‹[]¦192.0.2.0/24¦192.0.2.0/25›, tenants: ‹[]¦a›, endpoints: ‹[]¦a¦b› }
deny: { addresses: ‹[]¦192.0.2.0/24›, tenants: ‹[]¦a›, endpoints: ‹[]¦a› }
‹¦---
domain: other›
"#;

const WITH_DESCRIPTORS: &str = r#"
domain: ‹edge¦Edge›
descriptors:
  - key: ‹a¦b›
    value: ‹x*¦y*›
    shadow_mode: ‹false¦true›
    quota_mode: ‹false¦true›
    detailed_metric: ‹false¦true›
    value_to_metric: ‹false¦true›
    share_threshold: ‹false¦true›
    metadata: ‹{}¦{ a: 1, b: 2, c: 3 }¦{ a: "1", b: 2, c: 3 }›
    rate_limit:
      ‹unit: minute¦unit: hour¦unit: second
      unit_multiplier: 60›
      requests_per_unit: ‹1¦2›
      name: ‹""¦n›
      replaces: ‹[]¦[name: m]›
    descriptors: ‹[]¦[key: c]¦[{ key: c, rate_limit: { unlimited: true } }]›
  ‹¦- { key: p, value: "*a" }
  - { key: p, value: "a*" }¦- { key: p, value: "a*" }
  - { key: p, value: "*a" }›
"#;

/// The fixed texts and the choices of a template, each as a list of what may stand there.
fn slots(template: &str) -> Vec<Vec<&str>> {
    template.split(['‹', '›']).map(|slot| slot.split('¦').collect()).collect()
}

#[test]
fn each_single_edit_is_a_change_and_no_edit_is_none() {
    let mut random = fastrand::Rng::with_seed(19);
    let rounds = env::var("WEIR_DIFF_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for slots in [NATIVE, WITH_DESCRIPTORS].repeat(rounds).into_iter().map(slots) {
        let base: Vec<&str> = slots.iter().map(|slot| *random.choice(slot).unwrap()).collect();
        assert_eq!(changes(&parse(&base.concat()), &parse(&base.concat())), []);
        for (place, slot) in slots.iter().enumerate().filter(|(_, slot)| slot.len() > 1) {
            let with = |choice| [&base[..place], &[choice], &base[place + 1..]].concat().concat();
            let versions: Vec<_> =
                slot.iter().map(|&choice| (choice, parse(&with(choice)))).collect();
            for ((was, old), (is, new)) in itertools::iproduct!(&versions, &versions) {
                assert_eq!(changes(old, new).is_empty(), was == is, "from `{was}` in {}", with(is));
            }
        }
    }
}

#[test]
fn the_pairs_have_every_key_of_the_schema() {
    let schema = serde_json::from_str(include_str!("../../../config/weir.schema.json")).unwrap();
    let (mut keys, mut waiting) = (BTreeSet::new(), Vec::<&Value>::from([&schema]));
    while let Some(value) = waiting.pop() {
        keys.extend(value["properties"].as_object().into_iter().flat_map(|map| map.keys()));
        waiting.extend(value.as_object().into_iter().flat_map(|map| map.values()));
        waiting.extend(value.as_array().into_iter().flatten());
    }
    assert!(keys.len() > 40, "{keys:?}");
    keys.retain(|key| {
        ![' ', '\n', '‹', '¦'].iter().any(|it| NATIVE.contains(&format!("{it}{key}:")))
    });
    assert!(keys.is_empty(), "give these keys a choice in NATIVE: {keys:?}");
}
