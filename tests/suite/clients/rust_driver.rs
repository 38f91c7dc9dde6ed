//! The driver of the Rust client, which runs in the test's own process.

use std::{convert::Infallible, future::pending, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{ConnectInfo, DefaultBodyLimit, Path, Request},
    http::StatusCode,
    routing::{any, get, post},
};
use serde_json::{Map, Value, json};
use tokio::{net::TcpListener, sync::Mutex, time::sleep};
use tower::ServiceExt;
use weir::tls::ClientFiles;
use weir_client::{Call, Client, Decision, Error, Lease, OnFailure, RateLimitLayer};

#[derive(Default)]
struct DriverState {
    client: Option<Client>,
    app: Router,
    reserved: Decision,
    leases: Vec<Lease>,
}

/// Returns the driver's address.
pub async fn start() -> String {
    let state = Arc::<Mutex<DriverState>>::default();
    let of_app = Arc::clone(&state);
    let step = async move |body: Bytes| {
        let step = serde_json::from_slice(&body).unwrap();
        Json(summary(state.lock().await.carry_out(&step).await))
    };
    let app = async move |request: Request| {
        let app = of_app.lock().await.app.clone();
        app.oneshot(request).await
    };
    let routes =
        Router::new().route("/step", post(step).layer(DefaultBodyLimit::disable())).fallback(app);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let service = routes.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
    address
}

impl DriverState {
    async fn carry_out(&mut self, step: &Value) -> Result<Decision, Error> {
        if step["do"] == "connect" {
            self.client = Some(connect(step)?);
        }
        let (client, call) = (self.client.as_ref().unwrap(), read_call(&step["call"]));
        let patience = Duration::from_millis(step["patience_ms"].as_u64().unwrap_or(0));
        match text(&step["do"]) {
            "connect" => self.app = routes().layer(RateLimitLayer::new(client.clone(), verified)),
            "check" => return client.check(&call).await,
            "wait" => return client.wait_until_allowed(&call, patience).await,
            "reserve" => {
                self.reserved = client.reserve(&call).await?;
                return Ok(self.reserved.clone());
            }
            "settle" => return client.settle(&self.reserved, &call).await,
            "refund" => return client.refund(&call).await,
            "usage" => {
                let limits = client.usage(&call).await?.limits;
                return Ok(Decision { limits, ..Decision::default() });
            }
            "acquire" => {
                self.leases.push(client.acquire(&call, patience).await?);
                return Ok(self.leases.last().unwrap().decision.clone());
            }
            "release" => {
                let mut lease = self.leases.pop().unwrap();
                lease.set_status(step["status"].as_u64().unwrap() as u16);
                if let Some(duration_ms) = step["duration_ms"].as_u64() {
                    lease.set_duration(Duration::from_millis(duration_ms));
                }
                lease.release().await?;
            }
            "drop" => drop(self.leases.pop()),
            "lost" => self.leases.last_mut().unwrap().lost().await,
            unknown => panic!("no step is called {unknown}"),
        }
        Ok(Decision::default())
    }
}

fn connect(settings: &Value) -> Result<Client, Error> {
    let (address, domain) = (text(&settings["url"]), text(&settings["domain"]));
    let client = if settings["tls"].is_null() {
        Client::new(address, domain)?
    } else {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| text(&settings["tls"][name]).into());
        let files = ClientFiles { ca: Some(ca), identity: Some((cert, key)) };
        let endpoint = files.grpc_endpoint(address, true, None).unwrap();
        Client::from_channel(endpoint.connect_lazy(), domain)
    };
    client
        .timeout(Duration::from_millis(settings["timeout_ms"].as_u64().unwrap()))
        .on_failure(if settings["fail_open"] == true { OnFailure::Open } else { OnFailure::Closed })
        .token(text(&settings["token"]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn read_call(fields: &Value) -> Call {
    let entries = |name: &str| fields[name].as_object().into_iter().flatten();
    let mut call = Call::new()
        .hits(fields["hits"].as_u64().unwrap_or(1))
        .idempotency_key(text(&fields["idempotency_key"]));
    for (name, value) in entries("attributes") {
        call = call.attribute(name, text(value));
    }
    for (meter, amount) in entries("meters") {
        call = call.meter(meter, amount.as_u64().unwrap());
    }
    if fields["dry_run"] == true { call.dry_run() } else { call }
}

fn summary(result: Result<Decision, Error>) -> Value {
    let message = result.as_ref().err().map(Error::to_string);
    let (error, decision) = match result {
        Ok(decision) => (None, decision),
        Err(Error::Refused(decision)) => (Some("refused"), *decision),
        Err(Error::Unavailable(_)) => (Some("unavailable"), Decision::default()),
        Err(Error::Invalid(_)) => (Some("invalid"), Decision::default()),
    };
    let used = decision.limits.iter().map(|limit| (limit.name.clone(), limit.used.into()));
    json!({
        "error": error,
        "message": message,
        "allowed": decision.allowed,
        "failed_open": decision.allowed && decision.client.is_empty(),
        "client": decision.client,
        "used": used.collect::<Map<_, _>>(),
        "refused_by": decision.refused_by,
        "retry_after_ms": decision.retry_after_ms,
        "headers": decision.headers,
        "problem": decision.problem,
    })
}

fn verified(request: &Request) -> Call {
    let header = |name| request.headers().get(format!("verified-{name}"))?.to_str().ok();
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().unwrap();
    let mut call = Call::for_end_client(request, peer.ip());
    for name in ["tenant", "api_key"] {
        if let Some(value) = header(name) {
            call = call.attribute(name, value);
        }
    }
    call.hits(header("hits").map_or(1, |hits| hits.parse().unwrap()))
}

fn routes() -> Router {
    async fn throw() {
        panic!("the handler fails on purpose");
    }
    let answer = async |Path(status): Path<u16>| (StatusCode::from_u16(status).unwrap(), "hello");
    let tick = |()| async {
        sleep(Duration::from_millis(50)).await;
        Some((Ok::<_, Infallible>("tick"), ()))
    };
    let stream = async move || Body::from_stream(futures_util::stream::unfold((), tick));
    Router::new()
        .route("/status/{status}", any(answer))
        .route("/throw", get(throw))
        .route("/stream", get(stream))
        .route("/wait", get(pending::<()>))
}
