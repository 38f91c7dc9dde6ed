//! Sends the demo's made-up traffic. Every caller but the scraper stays within policy.yaml.

use std::{f64::consts::TAU, net::SocketAddr, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tonic::transport::Channel;

use crate::{
    policy::DEFAULT_DOMAIN,
    proto::v1::{CheckRequest, limiter_client::LimiterClient},
};

/// The service has this long to answer its first call.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const START_RETRY: Duration = Duration::from_millis(50);
/// Traffic swells and ebbs by half over this long, so that the charts have a shape.
const WAVE: Duration = Duration::from_secs(90);

/// A made-up client that calls at a steady average rate.
struct DemoCaller {
    /// This attribute names the client.
    identity: (&'static str, &'static str),
    calls_a_second: f64,
    /// Each call picks one of these methods and paths at random.
    requests: &'static [(&'static str, &'static str)],
}

const ORDERS: (&str, &str) = ("GET", "/v1/orders");
const SEARCH: (&str, &str) = ("GET", "/v1/search");
const EXPORT: (&str, &str) = ("POST", "/v1/exports");

#[rustfmt::skip]
const CALLERS: [DemoCaller; 7] = [
    DemoCaller { identity: ("tenant", "umbrella"), calls_a_second: 20.0, requests: &[ORDERS, SEARCH, EXPORT] },
    DemoCaller { identity: ("api_key", "demo-acme"), calls_a_second: 12.0, requests: &[ORDERS] },
    DemoCaller { identity: ("api_key", "demo-globex"), calls_a_second: 8.0, requests: &[ORDERS, SEARCH] },
    DemoCaller { identity: ("tenant", "initech"), calls_a_second: 0.8, requests: &[ORDERS, EXPORT] },
    DemoCaller { identity: ("tenant", "hooli"), calls_a_second: 0.5, requests: &[ORDERS, SEARCH] },
    DemoCaller { identity: ("remote_address", "198.51.100.24"), calls_a_second: 0.2, requests: &[SEARCH] },
    DemoCaller { identity: ("tenant", "scraper"), calls_a_second: 30.0, requests: &[SEARCH, SEARCH, ORDERS] },
];

/// Waits for the service, brings initech near its monthly quota, and returns the connection.
pub async fn begin(grpc: SocketAddr) -> anyhow::Result<LimiterClient<Channel>> {
    let mut weir =
        LimiterClient::new(Channel::from_shared(format!("http://{grpc}"))?.connect_lazy());
    let so_far = CheckRequest {
        meters: [("rows".to_owned(), 870_000)].into(),
        idempotency_key: "demo".to_owned(),
        ..request(&[("tenant", "initech"), ("endpoint", "export")])
    };
    let started = Instant::now();
    while let Err(status) = weir.check(so_far.clone()).await {
        anyhow::ensure!(started.elapsed() < START_TIMEOUT, "{}", status.message());
        sleep(START_RETRY).await;
    }
    Ok(weir)
}

fn request(attributes: &[(&str, &str)]) -> CheckRequest {
    CheckRequest {
        domain: DEFAULT_DOMAIN.to_owned(),
        attributes: attributes.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        ..CheckRequest::default()
    }
}

/// Makes the calls of all callers, and never returns.
pub async fn send_forever(weir: &LimiterClient<Channel>) {
    join_all(CALLERS.iter().map(|caller| caller.keep_calling(weir.clone()))).await;
}

impl DemoCaller {
    async fn keep_calling(&self, mut weir: LimiterClient<Channel>) {
        let started = Instant::now();
        let phase = fastrand::f64();
        while let Some(&(method, path)) = fastrand::choice(self.requests) {
            // The console shows the refusals, and no caller here backs off.
            let _ = weir.check(request(&[self.identity, ("method", method), ("path", path)])).await;

            let swell =
                1.0 + ((started.elapsed().div_duration_f64(WAVE) + phase) * TAU).sin() / 2.0;
            let jitter = 0.5 + fastrand::f64();
            sleep(Duration::from_secs_f64(jitter / (self.calls_a_second * swell))).await;
        }
    }
}
