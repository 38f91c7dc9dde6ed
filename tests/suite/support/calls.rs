use futures_util::{StreamExt, stream};
use weir::proto::envoy::{
    Entry, RateLimitDescriptor, RateLimitRequest, RateLimitResponse,
    rate_limit_response::{Code, DescriptorStatus},
};

/// A call to domain `api`, written like `tenant=acme path=/a | user=bob`, with `|` between
/// descriptors. `#hits=N` sets a descriptor's hits, and `#refund=N` gives them back.
pub fn request(text: &str) -> RateLimitRequest {
    let descriptors = text.split('|').map(|pairs| {
        let mut descriptor = RateLimitDescriptor::default();
        for (key, value) in pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
            if key.starts_with('#') {
                descriptor.hits_addend = Some(value.parse::<u64>().unwrap().into());
                descriptor.is_negative_hits = key == "#refund";
            } else {
                descriptor.entries.push(Entry::new(key, value.replace('␣', " ")));
            }
        }
        descriptor
    });
    RateLimitRequest { domain: "api".into(), descriptors: descriptors.collect(), hits_addend: 0 }
}

#[derive(Debug)]
pub struct Answer(pub RateLimitResponse);

impl Answer {
    pub fn allowed(&self) -> bool {
        assert_ne!(self.0.overall_code(), Code::Unknown);
        self.0.overall_code() == Code::Ok
    }

    pub fn status(&self) -> &DescriptorStatus {
        &self.0.statuses[0]
    }

    pub fn limit(&self) -> Option<&str> {
        self.status().current_limit.as_ref().map(|limit| &*limit.name)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.0
            .response_headers_to_add
            .iter()
            .find(|header| header.key == name)
            .map(|header| &*header.value)
    }

    pub fn remaining(&self) -> u64 {
        self.header("X-RateLimit-Remaining").unwrap().parse().unwrap()
    }

    pub fn retry_after(&self) -> Option<u64> {
        self.header("Retry-After").map(|seconds| seconds.parse().unwrap())
    }

    pub fn problem(&self) -> serde_json::Value {
        serde_json::from_slice(&self.0.raw_body).unwrap()
    }
}

/// Weir, in this process or another.
pub trait Service {
    async fn send(&self, request: RateLimitRequest) -> Result<Answer, tonic::Status>;

    async fn call(&self, text: &str) -> Answer {
        self.send(request(text)).await.unwrap()
    }

    /// How many of these calls pass, one after another.
    async fn passes(&self, text: &str, calls: usize) -> usize {
        self.passes_at_once(text, calls, 1).await
    }

    async fn passes_at_once(&self, text: &str, calls: usize, in_flight: usize) -> usize {
        let answers = stream::iter(0..calls).map(|_| self.call(text)).buffer_unordered(in_flight);
        answers.fold(0, async |passed, answer| passed + usize::from(answer.allowed())).await
    }
}
