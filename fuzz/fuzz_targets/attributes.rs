//! A call's attributes, one `KEY=VALUE` a line: addresses, credentials, paths and names.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use weir::{
    decision::{Attributes, Explanation},
    directory::Client,
    policy::Domain,
};

const POLICY: &str = r#"
endpoints: { login: POST /v1/login, report: "/v1/**/{report}/export", health: /healthz }
limits:
  login: { rate: 5/min, endpoint: login, per: [user, remote_address] }
  report: { quota: 9/day, per: [report, path, api_key], except: { method: GET } }
  office: { rate: 7/s, match: { remote_address: [10.0.0.0/8, "2001:db8::/32"], user: "a*z" } }
default_tier: free
tiers: { anonymous: { minute: 10/min }, free: { minute: 60/min }, pro: { minute: 120/min } }
tenants:
  acme: { tier: pro, keys: [k-acme-1, { key: k-acme-2, attributes: { user: abz } }] }
allow: { addresses: [192.0.2.0/28], endpoints: [health] }
deny: { addresses: [203.0.113.7, "2001:db8:bad::1"] }
"#;

static POLICIES: LazyLock<[Domain; 2]> = LazyLock::new(|| {
    ["", "unknown_keys: default_tier"]
        .map(|more| weir_fuzz::policy(&format!("{POLICY}{more}")).expect("a valid policy"))
});

fuzz_target!(|text: &str| {
    let pairs = || text.lines().filter_map(|line| line.split_once('='));
    let attributes: Attributes = pairs().collect();
    let doubled: Attributes = pairs().chain(pairs()).collect();
    for domain in POLICIES.iter() {
        let explained = Explanation::new(domain, &attributes, 0);
        assert!(!explained.limits.is_empty() || !explained.notes.is_empty());

        // Support pastes a client's name as it is shown, and must reach that client.
        if let Ok(client) = Client::parse(&explained.client) {
            let vouched = attributes.values("tenant").next();
            if let Some(name) = vouched.filter(|name| name.len() <= 256) {
                assert_eq!(client, Client::Tenant(name));
            } else if vouched.is_none() {
                assert_eq!(client.shown(), explained.client);
            }
        } else {
            assert!(attributes.values("tenant").next().is_some(), "{}", explained.client);
        }

        // A gateway may repeat its entries in several descriptors.
        let again = Explanation::new(domain, &doubled, 0);
        assert_eq!(format!("{again:?}"), format!("{explained:?}"));
    }
});
