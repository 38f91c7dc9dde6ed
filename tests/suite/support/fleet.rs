//! Several replicas on one Redis.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{eventually, try_http, weir::Weir};

/// Starts so many replicas with these flags, and waits until they have counted each other.
pub async fn fleet(count: u8, policy: &str, flags: &[&str]) -> Vec<Weir> {
    let flags = [flags, &["--workers", "1"]].concat();
    let replicas = join_all((0..count).map(|_| Weir::start(policy, &flags))).await;
    join_all(replicas.iter().map(|weir| weir.until_it_counts(count))).await;
    replicas
}

impl Weir {
    /// Calls a method of `weir.v1` over HTTP for this tenant, with these further fields.
    pub async fn v1(&self, method: &str, tenant: &str, fields: Value, timeout: &str) -> Value {
        let mut body = json!({ "domain": "api", "attributes": { "tenant": tenant } });
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let url = format!("http://{}/v1/{method}", self.http);
        let headers = [("weir-timeout", timeout.as_bytes())];
        let answer = try_http("POST", &url, &headers, body.to_string().as_bytes()).await.unwrap();
        assert_eq!(answer.headers.contains_key("weir-degraded"), answer.json()["degraded"] == true);
        answer.json()
    }

    /// What the tenant has used of a limit, and whether Redis said so.
    pub async fn used(&self, tenant: &str, limit: &str) -> (u64, bool) {
        let usage = self.v1("usage", tenant, json!({}), "30s").await;
        let limit =
            usage["limits"].as_array().unwrap().iter().find(|it| it["name"] == limit).unwrap();
        (limit["used"].as_str().map_or(0, |used| used.parse().unwrap()), usage["degraded"] != true)
    }
}

/// Waits until no replica owes Redis anything, and Redis has charged the tenant this much.
pub async fn until_charged(replicas: &[Weir], tenant: &str, limit: &str, amount: u64) {
    eventually(&format!("{tenant} is charged {amount} of `{limit}`"), async || {
        let debts = join_all(replicas.iter().map(|weir| weir.metric("weir_debts"))).await;
        let used = join_all(replicas.iter().map(|weir| weir.used(tenant, limit))).await;
        debts.iter().all(|&it| it == Some(0.0)) && used.iter().all(|&it| it == (amount, true))
    })
    .await;
}
