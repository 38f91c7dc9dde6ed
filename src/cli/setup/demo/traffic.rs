//! The demo's made-up callers. Each stays within policy.yaml, but for the scraper.

use std::{f64::consts::TAU, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::client::{Call, Client, Error};

const START_PATIENCE: Duration = Duration::from_secs(30);
/// Traffic swells and ebbs by half over this long, so that the charts have a shape.
const WAVE: Duration = Duration::from_secs(90);

struct Caller {
    /// The attribute that names it.
    identity: (&'static str, &'static str),
    calls_a_second: f64,
    /// Each is as likely as the others.
    requests: &'static [(&'static str, &'static str)],
}

const ORDERS: (&str, &str) = ("GET", "/v1/orders");
const SEARCH: (&str, &str) = ("GET", "/v1/search");
const EXPORT: (&str, &str) = ("POST", "/v1/exports");

#[rustfmt::skip]
const CALLERS: [Caller; 7] = [
    Caller { identity: ("tenant", "umbrella"), calls_a_second: 20.0, requests: &[ORDERS, SEARCH, EXPORT] },
    Caller { identity: ("api_key", "demo-acme"), calls_a_second: 12.0, requests: &[ORDERS] },
    Caller { identity: ("api_key", "demo-globex"), calls_a_second: 8.0, requests: &[ORDERS, SEARCH] },
    Caller { identity: ("tenant", "initech"), calls_a_second: 0.8, requests: &[ORDERS, EXPORT] },
    Caller { identity: ("tenant", "hooli"), calls_a_second: 0.5, requests: &[ORDERS, SEARCH] },
    Caller { identity: ("remote_address", "198.51.100.24"), calls_a_second: 0.2, requests: &[SEARCH] },
    Caller { identity: ("tenant", "scraper"), calls_a_second: 30.0, requests: &[SEARCH, SEARCH, ORDERS] },
];

/// Waits for the service, and brings initech near its monthly quota.
pub async fn begin(weir: &Client) -> Result<(), Error> {
    let so_far = Call::new().tenant("initech").endpoint("export").meter("rows", 870_000);
    weir.wait_until_allowed(&so_far, START_PATIENCE).await.map(drop)
}

/// Never ends.
pub async fn keep_up(weir: &Client) {
    join_all(CALLERS.iter().map(|caller| caller.keep_calling(weir))).await;
}

impl Caller {
    async fn keep_calling(&self, weir: &Client) {
        let (started, phase) = (Instant::now(), fastrand::f64());
        while let Some(&(method, path)) = fastrand::choice(self.requests) {
            let call = Call::new().attribute(self.identity.0, self.identity.1);
            // The console shows the refusals, and no caller here backs off.
            let _ = weir.check(&call.attribute("method", method).attribute("path", path)).await;

            let swell =
                1.0 + ((started.elapsed().div_duration_f64(WAVE) + phase) * TAU).sin() / 2.0;
            let jitter = 0.5 + fastrand::f64();
            sleep(Duration::from_secs_f64(jitter / (self.calls_a_second * swell))).await;
        }
    }
}
