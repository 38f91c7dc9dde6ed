//! One call to an LLM: what its client sends, how it ends, and what it should cost.

use std::ops::{Add, Sub};

use fastrand::Rng;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LlmApi {
    Chat,
    Responses,
    Messages,
}

impl LlmApi {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
        }
    }

    /// The member of a request that caps its output.
    pub fn output_cap(self) -> &'static str {
        match self {
            Self::Chat => "max_completion_tokens",
            Self::Responses => "max_output_tokens",
            Self::Messages => "max_tokens",
        }
    }
}

/// An amount of each of the gateway's meters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LlmCost {
    pub input: u64,
    pub cached: u64,
    pub output: u64,
    pub unmeasured: u64,
}

impl LlmCost {
    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            input: operation(self.input, other.input),
            cached: operation(self.cached, other.cached),
            output: operation(self.output, other.output),
            unmeasured: operation(self.unmeasured, other.unmeasured),
        }
    }
}

impl Add for LlmCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::add)
    }
}

impl Sub for LlmCost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::sub)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Complete,
    /// The client hangs up at the last event, as SDKs do, while the response is still open.
    ClientLeavesAtEnd,
    /// The client hangs up once it has the text or, if that is not streamed, while it waits.
    ClientLeaves,
    /// The provider answers with this status and an error.
    Status(u16),
    /// The provider breaks the connection after the text.
    Breaks,
    /// The provider breaks the connection after a stream's last event.
    BreaksAtEnd,
    /// The provider compresses its answer, whatever the request accepts.
    Compressed,
    /// After the text, a stream has an event that says that the provider has failed.
    ProviderError,
    /// After the text, a stream has an error event that blames the request.
    RequestError,
    /// A stream has such an event in place of any text.
    RequestErrorAtOnce,
    /// A stream stops after the text, with no error.
    NoUsage,
}

impl Ending {
    /// Gives the endings that a call can have.
    pub fn all(is_streamed: bool) -> Vec<Self> {
        use Ending::*;
        let mut endings =
            vec![Complete, ClientLeaves, Status(400), Status(529), Breaks, Compressed];
        if is_streamed {
            endings.extend([ClientLeavesAtEnd, BreaksAtEnd, NoUsage]);
            endings.extend([ProviderError, RequestError, RequestErrorAtOnce]);
        }
        endings
    }
}

#[derive(Clone, Debug)]
pub struct LlmCall {
    pub key: String,
    pub model: String,
    pub api: LlmApi,
    pub is_streamed: bool,
    /// A streamed chat completion has `include_usage`.
    pub asks_for_usage: bool,
    pub max_tokens: u64,
    /// What the model takes if it finishes.
    pub usage: LlmCost,
    pub ending: Ending,
    pub line_ending: &'static str,
    /// The provider writes its answer in pieces of so many bytes.
    pub piece_size: usize,
    /// The model's text is so many bytes longer than usual.
    pub padding: usize,
}

impl LlmCall {
    /// A call by acme that is streamed to its end.
    pub fn new(api: LlmApi) -> Self {
        Self {
            key: "example-acme".into(),
            model: "gpt-test".into(),
            api,
            is_streamed: true,
            asks_for_usage: true,
            max_tokens: 500,
            usage: LlmCost { input: 1_234_567, cached: 2048, output: 77, unmeasured: 0 },
            ending: Ending::Complete,
            line_ending: "\n",
            piece_size: 1 << 16,
            padding: 0,
        }
    }

    /// The same seed gives the same call. About three in four are complete.
    pub fn seeded(seed: u64, keys: &[&str], models: &[&str]) -> Self {
        let mut random = Rng::with_seed(seed);
        let (is_streamed, max_tokens) = (random.u8(..5) > 0, random.u64(1..4000));
        let any_ending = random.choice(Ending::all(is_streamed)).unwrap();
        Self {
            key: random.choice(keys).unwrap().to_string(),
            model: random.choice(models).unwrap().to_string(),
            api: random.choice(LlmApi::ALL).unwrap(),
            is_streamed,
            asks_for_usage: random.bool(),
            max_tokens,
            usage: LlmCost {
                input: random.u64(1..5000),
                cached: random.u64(..4) * 1024,
                output: random.u64(..=max_tokens),
                unmeasured: 0,
            },
            ending: if random.u8(..4) > 0 { Ending::Complete } else { any_ending },
            line_ending: random.choice(["\n", "\r\n"]).unwrap(),
            piece_size: random.usize(100..3000),
            padding: random.usize(..200),
        }
    }

    pub fn body(&self) -> Value {
        let prompt = if self.api == LlmApi::Responses { "input" } else { "messages" };
        let mut body = json!({
            "model": self.model,
            prompt: [{ "role": "user", "content": r#"Say "model": "gpt-other", and then \"# }],
            self.api.output_cap(): self.max_tokens,
            "stream": self.is_streamed,
        });
        if self.api == LlmApi::Chat && self.is_streamed && self.asks_for_usage {
            body["stream_options"] = json!({ "include_usage": true });
        }
        body
    }

    /// The input that a stream of Anthropic's reports first. A tool on the server then adds to it.
    pub fn input_at_start(&self) -> u64 {
        self.usage.input.div_ceil(2)
    }

    /// What the guide says that the call costs, if Weir allows it.
    pub fn cost(&self) -> LlmCost {
        let unmeasured = LlmCost { unmeasured: 1, ..LlmCost::default() };
        let input = self.body().to_string().len().div_ceil(4) as u64;
        let estimate = LlmCost { input, output: self.max_tokens, ..unmeasured };
        match self.ending {
            Ending::Complete | Ending::ClientLeavesAtEnd | Ending::BreaksAtEnd => self.usage,
            Ending::Status(_) | Ending::ProviderError | Ending::RequestErrorAtOnce => {
                LlmCost::default()
            }
            Ending::Breaks => unmeasured,
            Ending::Compressed => estimate,
            Ending::ClientLeaves | Ending::RequestError | Ending::NoUsage => {
                if self.api == LlmApi::Messages && self.is_streamed {
                    LlmCost { input: self.input_at_start(), cached: self.usage.cached, ..estimate }
                } else {
                    estimate
                }
            }
        }
    }
}
