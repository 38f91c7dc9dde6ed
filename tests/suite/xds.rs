//! The policy by xDS, from a server that the test scripts.

use std::{path::PathBuf, sync::Arc};

use futures_util::stream::{self, BoxStream};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use prost::Message;
use tokio::{net::TcpListener, sync::mpsc, time::timeout};
use tonic::{Request, Response, Status, Streaming};
use weir::{
    compat::proto::{
        CONFIG_TYPE, DiscoveryRequest, DiscoveryResponse, RateLimitConfig, RateLimitDescriptor,
        RateLimitPolicy,
        aggregated_discovery_service_server::{
            AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
        },
    },
    tls::{Acceptor, ServerFiles},
};

use crate::support::{
    PATIENCE,
    calls::{Service, request},
    certificates::Authority,
    eventually,
    redis::RedisServer,
    weir::Weir,
};

/// One client's stream, which ends when this is dropped.
struct Stream {
    requests: Request<Streaming<DiscoveryRequest>>,
    responses: mpsc::Sender<Result<DiscoveryResponse, Status>>,
}

impl Stream {
    async fn next_request(&mut self) -> DiscoveryRequest {
        timeout(PATIENCE, self.requests.get_mut().message()).await.unwrap().unwrap().unwrap()
    }

    /// Sends limits on `user` for domain `api`, and returns the client's answer.
    async fn push(&mut self, version: &str, sizes: &[u32]) -> DiscoveryRequest {
        let resources = sizes.iter().map(|&requests_per_unit| {
            let rate_limit =
                Some(RateLimitPolicy { unit: 6, requests_per_unit, ..Default::default() });
            let descriptors =
                vec![RateLimitDescriptor { key: "user".into(), rate_limit, ..Default::default() }];
            let config =
                RateLimitConfig { name: "listener".into(), domain: "api".into(), descriptors };
            pbjson_types::Any { type_url: CONFIG_TYPE.into(), value: config.encode_to_vec().into() }
        });
        let nonce = fastrand::u64(..).to_string();
        let response = DiscoveryResponse {
            version_info: version.into(),
            resources: resources.collect(),
            type_url: CONFIG_TYPE.into(),
            nonce: nonce.clone(),
        };
        self.responses.send(Ok(response)).await.unwrap();
        let answer = self.next_request().await;
        assert_eq!((&*answer.response_nonce, &*answer.type_url), (&*nonce, CONFIG_TYPE));
        answer
    }
}

struct Server(mpsc::Sender<Stream>);

#[tonic::async_trait]
impl AggregatedDiscoveryService for Server {
    type StreamAggregatedResourcesStream = BoxStream<'static, Result<DiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        requests: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let (responses, mut outgoing) = mpsc::channel(1);
        self.0.send(Stream { requests, responses }).await.ok().unwrap();
        Ok(Response::new(Box::pin(stream::poll_fn(move |context| outgoing.poll_recv(context)))))
    }
}

/// Returns its address, and the streams that clients open.
async fn serve(tls: Option<Acceptor>) -> (String, impl AsyncFnMut() -> Stream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (opened, mut streams) = mpsc::channel(4);
    let service = AggregatedDiscoveryServiceServer::from_arc(Arc::new(Server(opened)));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (service, tls) = (TowerToHyperService::new(service.clone()), tls.clone());
            tokio::spawn(async move {
                let http = auto::Builder::new(TokioExecutor::new());
                match tls {
                    Some(tls) => {
                        http.serve_connection(TokioIo::new(tls.accept(socket).await?), service)
                            .await
                    }
                    None => http.serve_connection(TokioIo::new(socket), service).await,
                }
            });
        }
    });
    (address, async move || timeout(PATIENCE, streams.recv()).await.unwrap().unwrap())
}

#[tokio::test]
async fn versions_are_accepted_or_refused_and_a_lost_server_is_found_again() {
    let (address, mut next_stream) = serve(None).await;
    let weir = Weir::start(
        "",
        &["--xds", &address, "--xds-node-metadata", "zone=a=1", "--xds-headers", "token:a:b"],
    )
    .await;
    let mut stream = next_stream().await;
    assert_eq!(stream.requests.metadata().get("token").unwrap(), "a:b");
    let node = stream.next_request().await.node.unwrap();
    assert_eq!((&*node.id, &node.metadata.unwrap().fields["zone"]), ("default", &"a=1".into()));
    let error = weir.send(request("user=a")).await.unwrap_err();
    assert_eq!(error.message(), "no rate limit configuration loaded");
    assert!(!weir.is_healthy().await);

    let ack = stream.push("1", &[2]).await;
    assert_eq!((&*ack.version_info, ack.error_detail), ("1", None));
    assert_eq!(weir.passes("user=a", 5).await, 2);
    eventually("it is healthy", async || weir.is_healthy().await).await;

    for _ in 0..2 {
        let nack = stream.push("2", &[5, 6]).await;
        assert_eq!(nack.version_info, "1");
        assert!(nack.error_detail.unwrap().message.contains("domain `api` is also defined"));
    }
    assert_eq!(weir.metric("ratelimit_service_config_load_error").await, Some(1.0));

    drop(stream);
    let mut stream = next_stream().await;
    assert_eq!(stream.next_request().await.version_info, "");
    assert_eq!(weir.passes("user=b", 5).await, 2);
    assert_eq!(stream.push("1", &[3]).await.error_detail, None);
    assert_eq!(weir.passes("user=a", 5).await, 1);
    assert_eq!(stream.push("3", &[]).await.version_info, "3");
    assert_eq!(weir.passes("user=a", 5).await, 5);
}

#[tokio::test]
async fn it_runs_with_the_variables_that_envoy_gateway_sets() {
    let (authority, redis) = (Authority::new(), RedisServer::start().await);
    let ([cert, key], ca) = (authority.issue("127.0.0.1"), authority.ca());
    let files = ServerFiles {
        cert: PathBuf::from(&cert),
        key: PathBuf::from(&key),
        client_ca: Some(ca.clone().into()),
    };
    let (address, mut next_stream) = serve(Some(Acceptor::new(files, None).unwrap())).await;
    let variables = format!(
        "RUNTIME_ROOT=/data RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_IGNOREDOTFILES=true RUNTIME_WATCH_ROOT=false \
         CONFIG_TYPE=GRPC_XDS_SOTW FORCE_START_WITHOUT_INITIAL_CONFIG=true CONFIG_GRPC_XDS_SERVER_URL={address} \
         CONFIG_GRPC_XDS_NODE_ID=envoy-ratelimit GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT={cert} \
         GRPC_SERVER_TLS_KEY={key} GRPC_SERVER_TLS_CA_CERT={ca} CONFIG_GRPC_XDS_SERVER_USE_TLS=true \
         CONFIG_GRPC_XDS_CLIENT_TLS_CERT={cert} CONFIG_GRPC_XDS_CLIENT_TLS_KEY={key} \
         CONFIG_GRPC_XDS_SERVER_TLS_CACERT={ca} REDIS_SOCKET_TYPE=tcp REDIS_URL=127.0.0.1:{}",
        redis.port
    );
    let variables: Vec<&str> = variables.split_whitespace().collect();
    let mut weir = Weir::as_ratelimit(tempfile::tempdir().unwrap(), &variables).await;
    assert!(weir.is_healthy().await);

    let mut stream = next_stream().await;
    assert_eq!(stream.next_request().await.node.unwrap().id, "envoy-ratelimit");
    stream.push("1", &[2]).await;
    weir.channel =
        authority.trusted_by(None).grpc_endpoint(&weir.grpc, true, None).unwrap().connect_lazy();
    assert_eq!(weir.passes("user=a", 5).await, 2);
}
