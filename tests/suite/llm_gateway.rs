//! The gateway of docs/guides/llm-gateway.md, on real Envoy with two replicas and a mock provider.

use std::{collections::HashMap, env, fs};

use futures_util::{StreamExt, stream};
use itertools::iproduct;
use reqwest::RequestBuilder;
use rustix::process::Signal;
use serde_json::json;
use weir_client::{Call, Client};

use crate::support::{
    HttpAnswer, PATIENCE, eventually,
    gateway::DEPLOY,
    llm::{Ending, LlmApi, LlmCall, LlmCost, LlmGateway, ProviderProtocol},
    redis::RedisServer,
    try_http,
    weir::Weir,
};

/// The tests add this tenant to the policy. No number of calls uses up its limits.
const LARGE_TENANT: &str = "  large:
    tier: pro
    keys: [large]
    limits:
      { requests: 1G/min, running: 10_000, input: 1000G/day, cached: 1000G/day, output: 1000G/day,
        model-output: 1000G/day, unmeasured: 1G/day }
";

struct LlmStack {
    gateway: LlmGateway,
    replicas: [Weir; 2],
    client: Client,
    _redis: RedisServer,
}

impl LlmStack {
    async fn start(protocol: ProviderProtocol) -> Self {
        let redis = RedisServer::start().await;
        let policy = fs::read_to_string(format!("{DEPLOY}/envoy/llm/policy.yaml")).unwrap();
        let replica = async || {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("weir.yaml"), format!("{policy}{LARGE_TENANT}")).unwrap();
            Weir::start_in(folder, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await
        };
        let replicas: [Weir; 2] = tokio::join!(replica(), replica()).into();
        let client = Client::new(&replicas[0].grpc, "llm").unwrap().timeout(PATIENCE);
        let gateway = LlmGateway::start(&replicas, protocol).await;
        Self { gateway, replicas, client, _redis: redis }
    }

    /// What a key's tenant has used of each limit.
    async fn used(&self, key: &str, model: &str) -> HashMap<String, u64> {
        let call = Call::new().attribute("api_key", key).attribute("model", model);
        let limits = self.client.usage(&call).await.unwrap().limits;
        limits.into_iter().map(|limit| (limit.name, limit.used)).collect()
    }

    /// What a key's tenant has paid, once its calls are settled. A settlement also ends the lease.
    async fn paid(&self, key: &str) -> LlmCost {
        let used = async || self.used(key, "gpt-test").await;
        eventually("the calls are settled", async || used().await["running"] == 0).await;
        let used = used().await;
        let [input, cached, output, unmeasured] =
            ["input", "cached", "output", "unmeasured"].map(|limit| used[limit]);
        LlmCost { input, cached, output, unmeasured }
    }

    /// Sends a request that must be allowed, and returns what it has cost.
    async fn cost_of(&self, call: &LlmCall, request: RequestBuilder) -> LlmCost {
        let before = self.paid(&call.key).await;
        self.gateway.send(call, request).await.unwrap();
        self.paid(&call.key).await - before
    }

    async fn check_cost(&self, call: &LlmCall) {
        assert_eq!(self.cost_of(call, self.gateway.request(call)).await, call.cost(), "{call:?}");
    }

    /// Sends a request that must not reach the provider.
    async fn refusal(&self, request: RequestBuilder) -> HttpAnswer {
        let sent = self.gateway.send(&LlmCall::new(LlmApi::Chat), request).await;
        sent.map(|arrival| arrival.body).unwrap_err()
    }

    fn check_log(&self) {
        let log = self.gateway.envoy.log();
        assert!(!log.contains("[error]") && !log.contains("Invalid hits_addend"), "{log}");
    }
}

fn large_call(api: LlmApi) -> LlmCall {
    LlmCall { key: "large".into(), ..LlmCall::new(api) }
}

#[tokio::test]
async fn each_ending_of_each_api_costs_what_the_guide_says() {
    let stack = LlmStack::start(ProviderProtocol::Http1).await;
    for (api, is_streamed) in iproduct!(LlmApi::ALL, [true, false]) {
        for ending in Ending::all(is_streamed) {
            stack.check_cost(&LlmCall { is_streamed, ending, ..large_call(api) }).await;
        }
    }

    // Anthropic takes a cap of 0, to fill its cache.
    let usage = LlmCost { input: 3000, ..LlmCost::default() };
    stack.check_cost(&LlmCall { max_tokens: 0, usage, ..large_call(LlmApi::Messages) }).await;

    // The provider does not expect this call, and hangs up without an answer.
    let before = stack.paid("large").await;
    let answer = stack.gateway.request(&large_call(LlmApi::Chat)).send().await.unwrap();
    assert_eq!((answer.status().as_u16(), stack.paid("large").await), (503, before));

    // The last event of a response repeats all of its text before the usage.
    stack.check_cost(&LlmCall { padding: 2 << 20, ..large_call(LlmApi::Responses) }).await;
    let before = stack.gateway.envoy.peak_bytes();
    let large = LlmCall { padding: 32 << 20, asks_for_usage: false, ..large_call(LlmApi::Chat) };
    stack.check_cost(&large).await;
    stack.check_cost(&LlmCall { is_streamed: false, ..large }).await;
    // The kernel's figure is approximate, and can fall a little.
    let growth = stack.gateway.envoy.peak_bytes().saturating_sub(before);
    assert!(growth < 16 << 20, "answers of 32 MiB have grown Envoy by {growth} bytes");
    stack.check_log();
}

/// `WEIR_LLM_CALLS=100000` makes more calls.
#[tokio::test]
async fn seeded_calls_add_up_however_their_streams_are_cut() {
    let stack = LlmStack::start(ProviderProtocol::Http2).await;
    let calls = env::var("WEIR_LLM_CALLS").map_or(300, |calls| calls.parse().unwrap());
    let models = ["gpt-test", "gpt-5.1", "claude-test"];
    let seeded = (0..calls).map(|seed| LlmCall::seeded(seed, &["large"], &models));
    let byte_by_byte = iproduct!(LlmApi::ALL, ["\n", "\r\n", "\r"]).map(|(api, line_ending)| {
        LlmCall { line_ending, piece_size: 1, asks_for_usage: false, ..large_call(api) }
    });

    let mut costs = HashMap::<String, LlmCost>::new();
    let make = async |call: LlmCall| stack.gateway.call(&call).await.map(|_| call).unwrap();
    let mut made = stream::iter(byte_by_byte.chain(seeded)).map(make).buffer_unordered(32);
    while let Some(call) = made.next().await {
        let cost = costs.entry(call.model.clone()).or_default();
        *cost = *cost + call.cost();
    }
    let total = costs.values().fold(LlmCost::default(), |sum, &cost| sum + cost);
    assert_eq!(stack.paid("large").await, total);
    for model in models {
        assert_eq!(stack.used("large", model).await["model-output"], costs[model].output);
    }
    stack.check_log();
}

#[tokio::test]
async fn odd_requests_are_refused_or_pay_in_full() {
    let stack = LlmStack::start(ProviderProtocol::Http1).await;
    unclear_bodies_are_refused(&stack).await;
    other_routes_keys_and_models_are_refused(&stack).await;
    assert_eq!(stack.paid("large").await, LlmCost::default());
    forged_headers_change_nothing(&stack).await;
    the_provider_is_held_to_the_estimate(&stack).await;
    a_tenant_is_held_to_its_limits(&stack).await;
    stack.check_log();

    // Without Weir, nothing passes.
    stack.replicas.iter().for_each(|weir| weir.process.signal(Signal::KILL));
    assert_eq!(stack.refusal(stack.gateway.request(&large_call(LlmApi::Chat))).await.status, 503);
}

async fn unclear_bodies_are_refused(stack: &LlmStack) {
    let request = || stack.gateway.request(&large_call(LlmApi::Chat));
    let with = |members: &str| format!(r#"{{"model": "gpt-test", {members}}}"#);
    let many: Vec<String> = (0..300).map(|number| format!(r#""m{number}": 1"#)).collect();
    for (body, cause) in [
        (String::new(), "one uncompressed JSON object"),
        (r#"[{"model": "gpt-test"}]"#.into(), "JSON object"),
        (r#"{"model": "gpt-test""#.into(), "JSON object"),
        (r#"{"model": "gpt-test"} {"model": "gpt-large"}"#.into(), "JSON object"),
        (with(r#""a": 1 "model": "gpt-large""#), "JSON object"),
        (with(r#""a": [/*"*/], "model": "gpt-large", "b": [/*"*/]"#), "JSON object"),
        (with(r#""a": 1"#).chars().flat_map(|letter| [letter, '\0']).collect(), "JSON object"),
        (with(r#""model": "gpt-large""#), "`model` is given twice"),
        (with(r#""Model": "gpt-large""#), "only lower-case"),
        (with(r#""mod\u0065l": "gpt-large""#), "only lower-case"),
        (with(r#""ſtream": true"#), "only lower-case"),
        (with(&many.join(",")), "too many members"),
        (r#"{"metadata": {"model": "gpt-test"}}"#.into(), "`model` must be"),
        (r#"{"model": ["gpt-test"]}"#.into(), "`model` must be"),
        (r#"{"model": "gpt-t\u0065st"}"#.into(), "`model` must be"),
        (with(r#""stream": "true""#), "`stream` must be true or false"),
        (with(r#""stream": true, "stream_options": []"#), "`stream_options` as one"),
        (with(r#""max_tokens": -1"#), "`max_tokens` must be"),
        (with(r#""max_tokens": 0"#), "`max_tokens` must be"),
        (with(r#""max_tokens": "9000""#), "`max_tokens` must be"),
        (with(r#""max_tokens": 1e4"#), "`max_tokens` must be"),
        (with(r#""max_tokens": 100000, "n": 100000"#), "too many output tokens"),
        (with(r#""background": true"#), "`background` is not supported"),
        (with(r#""fallbacks": ["gpt-large"]"#), "`fallbacks` is not supported"),
    ] {
        let refusal = stack.refusal(request().body(body.clone())).await;
        assert_eq!(refusal.status, 400, "{body}");
        assert_eq!(refusal.headers["content-type"], "application/json");
        let message = refusal.json()["error"]["message"].take();
        assert!(message.as_str().unwrap().contains(cause), "{body}: {message}");
    }
    assert_eq!(stack.refusal(request().body(vec![b' '; (32 << 20) + 1])).await.status, 413);
}

async fn other_routes_keys_and_models_are_refused(stack: &LlmStack) {
    let call = large_call(LlmApi::Chat);
    let post = |path| stack.gateway.post(path).json(&call.body());
    for path in ["/v1/completions", "/v1/messages/batches", "/v1/messages/../embeddings"] {
        assert_eq!(stack.refusal(post(path).bearer_auth("large")).await.status, 404, "{path}");
    }
    let stored = try_http("GET", &stack.gateway.url(call.api.path()), &[], b"").await;
    assert_eq!(stored.unwrap().status, 404);

    let post = || post(call.api.path());
    let other_model = LlmCall { model: "other".into(), ..call.clone() };
    for (request, limit) in [
        (post().header("tenant", "large"), "unknown-key"),
        (post().bearer_auth("made-up"), "unknown-key"),
        (post().header("x-api-key", &b"\xff\xfe"[..]), "unknown-key"),
        (post().bearer_auth("large").header("x-api-key", "example-acme"), "conflicting-identity"),
        (stack.gateway.request(&other_model), "unknown-model"),
    ] {
        let refusal = stack.refusal(request).await;
        assert_eq!((refusal.status, &refusal.json()["limit"]), (429, &limit.into()));
    }
}

async fn forged_headers_change_nothing(stack: &LlmStack) {
    let forged = [
        ("x-request-id", "my-lease"),
        ("x-forwarded-for", "10.0.0.1"),
        ("x-envoy-upstream-rq-timeout-ms", "1"),
        ("x-envoy-retry-on", "5xx"),
        ("content-encoding", "gzip"),
        ("anthropic-beta", "another-way-to-count"),
        ("openai-project", "another-project"),
    ];
    for (api, (name, key), absent) in [
        (LlmApi::Chat, ("authorization", "Bearer openai-key"), "x-api-key"),
        (LlmApi::Messages, ("x-api-key", "anthropic-key"), "authorization"),
    ] {
        let call = LlmCall { model: "GPT-Forged".into(), ..large_call(api) };
        let request = stack.gateway.request(&call).query(&[("model", "gpt-large")]);
        let request = forged.iter().fold(request, |it, &(name, value)| it.header(name, value));
        let request = request.header(absent, "a-key-of-no-tenant");
        let head = stack.gateway.send(&call, request).await.unwrap().head;
        assert_eq!(head.uri, api.path());
        assert_eq!(head.headers.get_all(name).iter().collect::<Vec<_>>(), [key]);
        assert!(!head.headers.contains_key(absent));
        for (name, value) in forged {
            assert!(head.headers.get(name).is_none_or(|sent| sent != value), "{name}");
        }
    }
    let each = large_call(LlmApi::Chat).usage;
    assert_eq!(stack.paid("large").await, each + each);
    assert_eq!(stack.used("large", "gpt-forged").await["model-output"], 2 * each.output);
}

async fn the_provider_is_held_to_the_estimate(stack: &LlmStack) {
    for api in LlmApi::ALL {
        let call = LlmCall { asks_for_usage: false, ..large_call(api) };
        let body =
            json!({ "model": "gpt-test", "stream": true, api.output_cap(): null, "x": [{}] });
        let saved = format!("\u{feff}{body:#}\n").replace('\n', "\r\n");
        let arrival = stack.gateway.send(&call, stack.gateway.request(&call).body(saved)).await;
        let mut expected = body;
        expected[api.output_cap()] = 4096.into();
        if api == LlmApi::Chat {
            expected["stream_options"] = json!({ "include_usage": true });
        }
        assert_eq!(arrival.unwrap().body, expected);
    }

    let call = LlmCall { asks_for_usage: false, ..large_call(LlmApi::Chat) };
    let mut body = call.body();
    body["stream_options"] = json!({ "include_usage": false });
    assert_eq!(stack.cost_of(&call, stack.gateway.request(&call).json(&body)).await, call.usage);

    // A client that leaves pays for the larger cap of each choice, and 2,000 tokens for an image.
    let call = LlmCall { ending: Ending::ClientLeaves, ..call };
    let image = format!("data:image/png;base64,{}", "A".repeat(4 << 20));
    let body = format!(
        r#"{{"model": "gpt-test", "stream": true, "max_completion_tokens": 1, "max_tokens": 700,
            "n": 3, "messages": [{{"content": [{{"image_url": {{"url": "{image}"}}}}]}}]}}"#
    );
    let cost = stack.cost_of(&call, stack.gateway.request(&call).body(body)).await;
    assert!(cost.output == 2100 && (2000..2100).contains(&cost.input), "{cost:?}");
}

async fn a_tenant_is_held_to_its_limits(stack: &LlmStack) {
    let free = LlmCall { key: "example-globex".into(), ..LlmCall::new(LlmApi::Chat) };

    let verdict = stack.replicas[0].tell("tenant show globex");
    assert!(verdict.starts_with("globex is not being refused"), "{verdict}");

    // While a stream runs, its estimate is charged. A refusal under its ID frees none of that.
    let running = LlmCall { max_tokens: 6000, ending: Ending::ClientLeaves, ..free.clone() };
    let (arrival, response) = stack.gateway.begin(&running).await;
    assert_eq!(response.headers()["x-ratelimit-remaining-output"], "4000");
    let lease = &arrival.head.headers["x-request-id"];
    let again = stack.gateway.request(&running).header("x-request-id", lease);
    assert_eq!(stack.refusal(again).await.json()["limit"], "model-output");
    drop(response);
    assert_eq!(stack.paid(&free.key).await, running.cost());

    // A tenant that keeps leaving before the usage is known is stopped.
    let leaving = LlmCall { max_tokens: 1, ..running };
    for _ in 1..10 {
        stack.check_cost(&leaving).await;
    }
    assert_eq!(stack.refusal(stack.gateway.request(&free)).await.json()["limit"], "unmeasured");
}
