//! A web service that asks Weir before each request, and answers 429 for it.
//!
//! ```sh
//! weir serve --policy config/policy.yaml
//! cargo run --example axum_service -- 127.0.0.1:8081 127.0.0.1:3000
//! curl -i 127.0.0.1:3000
//! ```

use std::{error::Error, net::SocketAddr};

use axum::{
    Router,
    extract::{ConnectInfo, Request},
    routing::get,
};
use weir_client::{Call, Client, OnFailure, RateLimitLayer};

fn describe(request: &Request) -> Call {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    Call::for_end_client(request, peer.expect("the app is served with connect info").ip())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, weir, listen] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give Weir's gRPC address, and one to listen on".into());
    };
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let weir = Client::new(weir, "api")?.on_failure(OnFailure::Open).adaptive_throttling();
    let app = Router::new()
        .route("/", get(async || "Hello\n"))
        .layer(RateLimitLayer::new(weir, describe));

    let listener = tokio::net::TcpListener::bind(listen).await?;
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
