//! Asks a running Prometheus.

use std::time::SystemTime;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{eventually, try_http};

pub struct Prometheus {
    pub address: String,
}

impl Prometheus {
    /// The `data` of an answer of its API. Null while it is starting.
    pub async fn api(&self, path: &str) -> Value {
        let url = format!("http://{}/api/v1/{path}", self.address);
        let answer = try_http("GET", &url, &[], b"").await.filter(|answer| answer.status != 503);
        answer.map_or(Value::Null, |answer| {
            assert_eq!(answer.status, 200, "{}", answer.body);
            answer.json()["data"].take()
        })
    }

    /// Each row's labels and value.
    pub async fn query(&self, query: &str, at: SystemTime) -> Vec<(Value, f64)> {
        let seconds = at.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64();
        let data = self.api(&format!("query?time={seconds:.3}&query={}", escaped(query))).await;
        let row = |row: &Value| {
            (row["metric"].clone(), row["value"][1].as_str().unwrap().parse().unwrap())
        };
        data["result"].as_array().into_iter().flatten().map(row).collect()
    }

    /// Waits until the query has a result.
    pub async fn until(&self, query: &str) {
        eventually(query, async || !self.query(query, SystemTime::now()).await.is_empty()).await;
    }
}

pub fn escaped(query: &str) -> String {
    utf8_percent_encode(query, NON_ALPHANUMERIC).to_string()
}
