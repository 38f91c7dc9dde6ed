//! Several files that add to one domain.

use std::fs;

use itertools::Itertools;
use weir::compat::{FormatSettings, Policy, changes};

use super::{folder_with, parse};
use crate::{
    cli::run,
    support::{calls::Service, eventually, weir::Weir},
};

const PARTS: [&str; 3] = [
    "domain: api
default_tier: free
endpoints: { write: POST /**, all: /** }
tiers: { free: { minute: 5/min }, pro: { minute: 50/min } }
meters: { usd: { symbol: $ } }
allow: { tenants: monitoring }
forward_auth: { attributes: { tenant: X-Org } }",
    "domain: api
endpoints: { search: /search }
Tiers: { free: { search: { rate: 2/min, endpoint: search } }, pro: }
shared: { index: { rate: 9/s, endpoint: [search, write] } }
allow: { tenants: [crawler], endpoints: [] }
forward_auth: { attributes: { user: X-User }, hits: X-Cost }",
    "domain: api
meters: { eur: { symbol: € } }
tenants: { acme: { tier: free, limits: { search: 7/min } }, Acme: { tier: pro } }",
];

const WHOLE: &str = "domain: api
default_tier: free
endpoints: { search: /search, write: POST /**, all: /** }
tiers:
  free: { minute: 5/min, search: { rate: 2/min, endpoint: search } }
  pro: { minute: 50/min }
shared: { index: { rate: 9/s, endpoint: [search, write] } }
tenants: { acme: { tier: free, limits: { search: 7/min } }, Acme: { tier: pro } }
meters: { usd: { symbol: $ }, eur: { symbol: € } }
allow: { tenants: [monitoring, crawler] }
forward_auth: { attributes: { tenant: X-Org, user: X-User }, hits: X-Cost }";

#[test]
fn the_parts_make_the_same_domain_in_any_order() {
    let mut explained = PARTS.iter().permutations(3).map(|parts| {
        let files = ["a.yaml", "b.yml", "c.yaml"].into_iter().zip(parts.into_iter().copied());
        let folder = folder_with(&files.chain([("a.Test.yml", "not YAML: [")]).collect_vec());
        for all_files in [false, true] {
            let settings = FormatSettings { all_files, ..FormatSettings::default() };
            assert_eq!(
                changes(&parse(WHOLE), &Policy::load(folder.path(), &settings).unwrap()),
                []
            );
        }
        run(folder.path(), "explain --policy . tenant=a method=POST path=/search")
    });
    let (_, said) = explained.all_equal_value().unwrap();
    assert!(said.contains("endpoint search and write and all"), "{said}");
    assert_eq!(changes(&parse(WHOLE), &parse(&PARTS.join("\n---\n"))), []);
}

#[test]
fn a_name_that_two_files_define_is_an_error_with_both_lines() {
    for (one, other, cause) in [
        ("limits: { a: 1/s }", "limits: { A: 1/s }", "`limits.a` is also defined in ./a.yaml:2"),
        ("shared: { a: 1/s }", "shared: { a: 2/s }", "`shared.a` is also defined in ./a.yaml:2"),
        ("shared: { a: 1/s }", "limits: { a: 1/s }", "is also a shared limit (./a.yaml:2)"),
        (
            "endpoints: { a: /a }",
            "endpoints: { a: /b }",
            "`endpoints.a` is also defined in ./a.yaml:2",
        ),
        ("tenants: { a: {} }", "tenants: { a: {} }", "`tenants.a` is also defined in ./a.yaml:2"),
        ("timezone: UTC", "timezone: UTC", "`timezone` is also defined in ./a.yaml:2"),
        (
            "tiers: { t: { a: 1/s } }\ndefault_tier: t",
            "tiers: { t: { a: 2/s } }",
            "`tiers.t.a` is also defined in ./a.yaml:2",
        ),
        (
            "tiers: { t: unlimited }\ndefault_tier: t",
            "tiers: { t: { a: 2/s } }",
            "`tiers.t` is also defined in ./a.yaml:2",
        ),
        (
            "tenants: { a: { keys: hush } }",
            "tenants: { b: { keys: hush } }",
            "already one of tenant `a`'s (./a.yaml:2)",
        ),
        ("limits: { a: 1/s }", "limits: { b: 1/fortnight }", "unknown unit"),
        // The name that the broken file may define is not missed.
        ("default_tier: t", "tiers: [", "not valid YAML"),
    ] {
        let (one, other) = (format!("domain: api\n{one}"), format!("domain: api\n\n{other}"));
        let folder = folder_with(&[("a.yaml", &one), ("b.yaml", &other)]);
        let problems = Policy::load(folder.path(), &Default::default()).unwrap_err();
        let said = problems.to_string().replace(folder.path().to_str().unwrap(), ".");
        assert!(
            problems.0.len() == 1 && said.starts_with("./b.yaml:3: ") && said.contains(cause),
            "{said}"
        );
    }
    let folder = folder_with(&[("a.yaml", "domain: api"), ("b.yaml", "domain: API")]);
    let said = run(folder.path(), "validate .").1;
    assert!(said.starts_with("./b.yaml:1: `domain` is written `api` in ./a.yaml:1"), "{said}");
}

#[tokio::test]
async fn a_running_service_takes_a_new_part_and_keeps_its_usage() {
    let folder = folder_with(&[("base.yaml", PARTS[0]), ("base.test.yaml", "[]")]);
    let weir = Weir::start_in(folder, &["--policy", "."]).await;
    assert_eq!(weir.passes("tenant=a", 1).await, 1);

    fs::write(weir.process.path("search.yaml"), PARTS[1]).unwrap();
    let probe = async |call: &str| weir.call(&format!("tenant=a {call}#hits=0")).await.remaining();
    eventually("the new part is in force", async || probe("path=/search ").await == 2).await;
    assert_eq!(probe("").await, 4);
    let shown = weir.tell("tenant show a");
    assert!(shown.contains("minute") && shown.contains("search"), "{shown}");
}
