//! Limits below the tenant: sizes for single values, keys' attributes, and who may set them.

mod overrides;
mod policy;
mod self_service;
mod tokens;
mod usage;

use serde_json::Value;

use crate::support::{HttpAnswer, calls::Service, try_http, weir::Weir};

const POLICY: &str = r#"
default_tier: free
limits:
  secret: { rate: 900/hour, headers: [] }
tiers:
  free:
    project: { quota: 100/year, per: [project], match: { project: "*" }, except: { internal: "yes" } }
    output: { rate: 80/hour, burst: 80, per: [model], match: { model: "*" }, where: { "model=large-*": 8, model=vip: 500 } }
    total: { quota: 800/year }
  pro:
    project: { quota: 300/year, per: [project], match: { project: "*" } }
  daily:
    project: { quota: 300/day, per: [project], match: { project: "*" } }
shared:
  regions: { rate: 5000/hour, per: [region], match: { region: "*" } }
tenants:
  acme: { keys: [{ key: k-policy, attributes: { project: listed, session: hush-session } }] }
"#;

impl Weir {
    /// Gives the size of the limit that has least left for such a call, and charges nothing.
    async fn size_for(&self, call: &str) -> u64 {
        let answer = self.call(&format!("{call} #hits=0")).await;
        answer.header("X-RateLimit-Limit").unwrap().parse().unwrap()
    }

    /// Makes a call like `GET status` to the admin API with this token.
    async fn api_as(&self, token: &str, line: &str, body: &str) -> HttpAnswer {
        let (method, path) = line.split_once(' ').unwrap();
        let (url, header) =
            (format!("http://{}/api/{path}", self.admin), format!("Bearer {token}"));
        let headers = [("authorization", header.as_bytes())];
        try_http(method, &url, &headers, body.as_bytes()).await.unwrap()
    }
}

/// Writes each value of a client's limit like `project=web 3/50`.
fn values_of(client: &Value, limit: &str) -> Vec<String> {
    let limit = client["limits"].as_array().unwrap().iter().find(|it| it["name"] == limit).unwrap();
    let line = |it: &Value| {
        format!("{} {}/{}", it["where"].as_str().unwrap_or("none"), it["usage"]["used"], it["size"])
    };
    limit["values"].as_array().unwrap().iter().map(line).collect()
}
