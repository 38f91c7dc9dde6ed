pub mod bare_grpc;
pub mod calls;
pub mod certificates;
pub mod fleet;
pub mod gateway;
pub mod in_process;
pub mod llm;
pub mod process;
pub mod prometheus;
pub mod proxy;
pub mod receiver;
pub mod redis;
pub mod regions;
pub mod resp;
pub mod weir;

use std::{
    net::TcpListener,
    sync::atomic::{AtomicBool, AtomicU32, Ordering},
    time::{Duration, Instant},
};

/// Long enough that only a fault, and no busy machine, outlasts it.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// From below the range that the system hands out, so that no connection takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate = || {
        (12_000 + (std::process::id() * 1_009 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000)
            as u16
    };
    std::iter::repeat_with(candidate)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn while_set(flag: &AtomicBool) {
    while flag.load(Ordering::SeqCst) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[derive(Debug)]
pub struct HttpAnswer {
    pub status: u16,
    pub headers: hyper::HeaderMap,
    pub body: String,
}

impl HttpAnswer {
    pub fn number(&self, header: &str) -> Option<u64> {
        let mut values = self.headers.get_all(header).iter();
        let value = values.next()?.to_str().unwrap().parse().unwrap();
        assert!(values.next().is_none(), "{header} is sent twice");
        Some(value)
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.body))
    }
}

/// None if nothing listens.
pub async fn try_http(
    method: &str,
    url: &str,
    headers: &[(&str, &[u8])],
    body: &[u8],
) -> Option<HttpAnswer> {
    use http_body_util::{BodyExt, Full};

    let url: hyper::Uri = url.parse().unwrap();
    let host = url.authority().unwrap().as_str();
    let socket = hyper_util::rt::TokioIo::new(tokio::net::TcpStream::connect(host).await.ok()?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.ok()?;
    tokio::spawn(connection);

    let request =
        hyper::Request::builder().method(method).uri(url.path_and_query().unwrap().as_str());
    let usual_host = [("host", host.as_bytes())];
    let usual_host = usual_host.iter().filter(|_| headers.iter().all(|(name, _)| *name != "host"));
    let request = usual_host
        .chain(headers)
        .fold(request, |request, &(name, value)| request.header(name, value));
    let request = request.body(Full::new(bytes::Bytes::copy_from_slice(body))).unwrap();
    let (head, body) = sender.send_request(request).await.ok()?.into_parts();
    let body = String::from_utf8_lossy(&body.collect().await.ok()?.to_bytes()).into();
    Some(HttpAnswer { status: head.status.as_u16(), headers: head.headers, body })
}

pub async fn get(url: &str) -> HttpAnswer {
    try_http("GET", url, &[], b"").await.unwrap()
}

/// Makes one test of each store from an `async fn(Stores)`.
#[macro_export]
macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::support::in_process::Stores;

            #[tokio::test]
            async fn embedded() {
                super::$test(Stores::embedded()).await;
            }

            #[tokio::test]
            async fn redis() {
                super::$test(Stores::redis().await).await;
            }

            #[tokio::test]
            async fn cluster() {
                super::$test(Stores::cluster().await).await;
            }
        }
    )*};
}

/// Gives how many seeded cases a test runs. `WEIR_SCALE=10` makes that ten times as many.
pub fn scaled(usual: u64) -> u64 {
    usual * std::env::var("WEIR_SCALE").map_or(1, |scale| scale.parse().unwrap())
}
