//! The gateway of deploy/envoy/llm on real Envoy, with a client before it and a provider behind it.

mod call;
mod formats;
mod provider;

use std::{fs, pin::pin, process::Command, sync::Arc};

use futures_util::future::maybe_done;
use reqwest::{RequestBuilder, Response};

pub use self::call::{Ending, LlmApi, LlmCall, LlmCost};
use self::provider::{Arrival, CALL_ID, MockProvider};
use super::{
    HttpAnswer, PATIENCE, eventually,
    gateway::{DEPLOY, run_envoy},
    process::Process,
    weir::Weir,
};

/// How Envoy talks to the provider. Over HTTP/2, each piece that the provider writes reaches the
/// Lua filter as a chunk of its own, while over HTTP/1 Envoy joins those that it reads together.
#[derive(Clone, Copy)]
pub enum ProviderProtocol {
    Http1,
    Http2,
}

pub struct LlmGateway {
    pub envoy: Process,
    port: u16,
    provider: Arc<MockProvider>,
    client: reqwest::Client,
}

impl LlmGateway {
    pub async fn start(replicas: &[Weir; 2], protocol: ProviderProtocol) -> Self {
        const HTTP2: &str = "type: LOGICAL_DNS
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }";
        let config = fs::read_to_string(format!("{DEPLOY}/envoy/llm/envoy.yaml")).unwrap();
        let config = match protocol {
            ProviderProtocol::Http1 => config,
            ProviderProtocol::Http2 => config.replace("type: LOGICAL_DNS", HTTP2),
        };
        let config = config.replace("timeout: 2s", "timeout: 20s");
        // Envoy would otherwise wait a second before it passes a broken connection on.
        let close_soon = "stat_prefix: llm\n                delayed_close_timeout: 0.01s";
        let config = config.replace("stat_prefix: llm", close_soon);
        let provider = Arc::<MockProvider>::default();
        let mut command = Command::new("envoy");
        command.envs([("OPENAI_API_KEY", "openai-key"), ("ANTHROPIC_API_KEY", "anthropic-key")]);
        let (envoy, port) =
            run_envoy(&mut command, &config, provider.start().await, replicas).await;
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
        let gateway = Self { envoy, port, provider, client: client.build().unwrap() };
        eventually("the gateway serves", async || gateway.post("/").send().await.is_ok()).await;
        gateway
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Begins a request with no key and no body. Like an SDK's, it accepts a compressed answer.
    pub fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(self.url(path)).header("accept-encoding", "gzip")
    }

    /// Builds the request that an SDK would send for this call.
    pub fn request(&self, call: &LlmCall) -> RequestBuilder {
        let request = self.post(call.api.path()).json(&call.body());
        match call.api {
            LlmApi::Messages => request.header("x-api-key", &call.key),
            _ => request.bearer_auth(&call.key),
        }
    }

    /// Begins a streamed call that must be allowed, and leaves its answer unread.
    pub async fn begin(&self, call: &LlmCall) -> (Arrival, Response) {
        let (id, mut arrived) = self.provider.expect(call);
        let response = self.request(call).header(CALL_ID, id).send().await.unwrap();
        (arrived.try_recv().unwrap(), response)
    }

    /// Makes a call, and checks that its client gets just what the provider would have sent it.
    /// Returns what reached the provider, or else the gateway's refusal.
    pub async fn call(&self, call: &LlmCall) -> Result<Arrival, HttpAnswer> {
        self.send(call, self.request(call)).await
    }

    /// As `call`, with a request of the caller's own.
    pub async fn send(
        &self,
        call: &LlmCall,
        request: RequestBuilder,
    ) -> Result<Arrival, HttpAnswer> {
        let (id, mut arrived) = self.provider.expect(call);
        let mut sending = pin!(maybe_done(request.header(CALL_ID, id).send()));
        let arrival = tokio::select! {
            arrival = &mut arrived => arrival.ok(),
            () = &mut sending => arrived.try_recv().ok(),
        };
        let leaves_while_waiting = call.ending == Ending::ClientLeaves && !call.is_streamed;
        if leaves_while_waiting && let Some(arrival) = arrival {
            return Ok(arrival);
        }
        (&mut sending).await;
        let response = sending.take_output().unwrap().unwrap();
        let Some(mut arrival) = arrival else {
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            return Err(HttpAnswer { status, headers, body: response.text().await.unwrap() });
        };
        read_answer(call, response, &mut arrival).await;
        Ok(arrival)
    }
}

/// A provider that has yet to end its response waits for this, so a gateway that buffered would hang.
async fn read_answer(call: &LlmCall, mut response: Response, arrival: &mut Arrival) {
    let mut received = Vec::new();
    while received.len() < arrival.answer.len()
        && let Some(chunk) = response.chunk().await.unwrap_or_else(|it| panic!("{it}: {call:?}"))
    {
        received.extend_from_slice(&chunk);
    }
    let start = String::from_utf8_lossy(&received[..received.len().min(3000)]);
    assert!(received == arrival.answer, "{call:?} got:\n{start}");

    drop(arrival.connection.take());
    match call.ending {
        Ending::ClientLeaves | Ending::ClientLeavesAtEnd => {}
        Ending::Breaks | Ending::BreaksAtEnd => {
            assert!(response.bytes().await.is_err(), "{call:?}")
        }
        _ => assert_eq!(response.bytes().await.unwrap(), "", "{call:?}"),
    }
}
