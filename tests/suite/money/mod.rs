//! Priced meters, soft limits and balances.

mod balances;
mod credits;
mod prices;
mod revoked;
mod soft;
mod written;

use crate::support::{calls::Service, eventually, weir::Weir};

const METERS: &str = r#"meters:
  usd:
    symbol: $
    by: model
    prices:
      "large-*": { input: 15/1M, cached: 1.50/1M, output: 75/1M }
      "small-*": { input: 0.075/1M, output: 0.30/1M }
"#;

/// Gives a policy that has the prices above, and then this text.
fn priced(rest: &str) -> String {
    format!("{METERS}{rest}")
}

/// Gives the dollars that a tenant has left, as the header has them.
async fn dollars_left(weir: &impl Service, tenant: &str) -> String {
    let answer = weir.call(&format!("tenant={tenant} #hits=0")).await;
    answer.header("X-RateLimit-Remaining-Usd").unwrap().into()
}

async fn until_left(weir: &Weir, tenant: &str, dollars: &str) {
    let is_left = async || dollars_left(weir, tenant).await == dollars;
    eventually(&format!("{tenant} has ${dollars} left"), is_left).await;
}
