//! The answers of OpenAI's and Anthropic's APIs, with the members that their SDKs declare.

use serde_json::{Value, json};

use super::{Ending, LlmApi, LlmCall, LlmCost};

/// The model writes what looks like usage and errors. The call's padding takes the place of `~`.
const TEXT: &str = "Grüße ~\"}}\n\ndata: {\"usage\":{\"prompt_tokens\":1,\"completion_tokens\":0,\
    \"input_tokens\":1,\"output_tokens\":0},\"error\":{\"type\":\"server_error\"}}\n\n\\";

/// A client can have this echoed as a tool's arguments or schema.
fn decoy() -> Value {
    json!({
        "type": "error",
        "error": { "type": "server_error" },
        "usage": { "input_tokens": 1, "output_tokens": 0 },
    })
}

fn usage(call: &LlmCall) -> Value {
    let LlmCost { input, cached, output, .. } = call.usage;
    let total = input + cached + output;
    match call.api {
        LlmApi::Chat => json!({
            "prompt_tokens": input + cached, "completion_tokens": output, "total_tokens": total,
            "prompt_tokens_details": { "cached_tokens": cached, "audio_tokens": 0 },
            "completion_tokens_details": { "reasoning_tokens": output / 2 },
        }),
        LlmApi::Responses => json!({
            "input_tokens": input + cached, "input_tokens_details": { "cached_tokens": cached },
            "output_tokens": output, "output_tokens_details": { "reasoning_tokens": output / 2 },
            "total_tokens": total,
        }),
        LlmApi::Messages => json!({
            "input_tokens": input - input / 3, "cache_creation_input_tokens": input / 3,
            "cache_read_input_tokens": cached,
            "cache_creation": { "ephemeral_5m_input_tokens": input / 3 },
            "output_tokens": output,
        }),
    }
}

/// The answer to a call that is not streamed.
fn whole(call: &LlmCall) -> Value {
    match call.api {
        LlmApi::Chat => json!({
            "object": "chat.completion", "model": call.model,
            "choices": [{ "message": { "content": TEXT }, "finish_reason": "stop" }],
            "usage": usage(call),
        }),
        LlmApi::Responses => json!({
            "object": "response", "status": "completed", "error": null, "model": call.model,
            "output": [{ "type": "message", "content": [{ "type": "output_text", "text": TEXT }] }],
            "usage": usage(call), "text": { "format": { "schema": decoy() } }, "metadata": {},
        }),
        LlmApi::Messages => json!({
            "type": "message", "model": call.model, "usage": usage(call),
            "content": [{ "type": "text", "text": TEXT }, { "type": "tool_use", "input": decoy() }],
        }),
    }
}

/// A stream's events in three lists: those before the text, those of the text, and those after it.
fn events(call: &LlmCall, includes_usage: bool) -> [Vec<Value>; 3] {
    match call.api {
        LlmApi::Chat => {
            let chunk = |choices: Value, usage: Value| json!({ "object": "chat.completion.chunk", "choices": choices, "usage": usage });
            let text = chunk(json!([{ "delta": { "content": TEXT } }]), Value::Null);
            let stop = chunk(json!([{ "delta": {}, "finish_reason": "stop" }]), Value::Null);
            let usage = includes_usage.then(|| chunk(json!([]), usage(call)));
            let last = [Some(stop), usage, Some("[DONE]".into())];
            [vec![], vec![text], last.into_iter().flatten().collect()]
        }
        LlmApi::Responses => {
            let begun =
                json!({ "status": "in_progress", "error": null, "output": [], "usage": null });
            let is_cut_off = call.usage.output == call.max_tokens;
            let last = if is_cut_off { "response.incomplete" } else { "response.completed" };
            [
                vec![json!({ "type": "response.created", "response": begun })],
                vec![json!({ "type": "response.output_text.delta", "delta": TEXT })],
                vec![json!({ "type": last, "response": whole(call) })],
            ]
        }
        LlmApi::Messages => {
            let LlmCost { input, output, .. } = call.usage;
            let mut begun = json!({ "type": "message", "content": [], "usage": usage(call) });
            begun["usage"]["input_tokens"] = (call.input_at_start() - input / 3).into();
            begun["usage"]["output_tokens"] = 1.into();
            let text = json!({ "type": "text_delta", "text": TEXT });
            let so_far = |input: Option<u64>, output: u64| {
                let usage = json!({ "input_tokens": input, "output_tokens": output });
                json!({ "type": "message_delta", "delta": {}, "usage": usage })
            };
            [
                vec![
                    json!({ "type": "message_start", "message": begun }),
                    json!({ "type": "ping" }),
                ],
                vec![json!({ "type": "content_block_delta", "index": 0, "delta": text })],
                vec![
                    so_far(Some(input - input / 3), output / 2),
                    so_far(None, output),
                    json!({ "type": "message_stop" }),
                ],
            ]
        }
    }
}

fn error(api: LlmApi, blames_provider: bool) -> Value {
    let kind = |of_provider| if blames_provider { of_provider } else { "invalid_request_error" };
    match api {
        LlmApi::Chat => json!({ "error": { "type": kind("server_error"), "code": null } }),
        LlmApi::Responses if blames_provider => json!({
            "type": "response.failed",
            "response": { "status": "failed", "error": { "code": "server_error" }, "usage": null },
        }),
        LlmApi::Responses => json!({ "type": "error", "code": "invalid_prompt" }),
        LlmApi::Messages => {
            json!({ "type": "error", "error": { "type": kind("overloaded_error") } })
        }
    }
}

fn write_event(event: &Value, end: &str) -> String {
    let name = event["type"].as_str().map(|name| format!("event: {name}{end}")).unwrap_or_default();
    let data = event.as_str().map_or_else(|| event.to_string(), str::to_owned);
    format!("{name}data: {data}{end}{end}")
}

/// All that the provider writes for a call. A chat stream has usage only if it `includes_usage`.
pub fn answer(call: &LlmCall, includes_usage: bool) -> String {
    let text = match call.ending {
        Ending::Status(status) => error(call.api, status >= 500).to_string(),
        Ending::Breaks if !call.is_streamed => r#"{"id": "#.into(),
        _ if !call.is_streamed => format!("{:#}\n", whole(call)),
        ending => {
            let [first, text, last] = events(call, includes_usage);
            let error = vec![error(call.api, ending == Ending::ProviderError)];
            let events = match ending {
                Ending::ClientLeaves | Ending::Breaks | Ending::NoUsage => vec![first, text],
                Ending::ProviderError | Ending::RequestError => vec![first, text, error],
                Ending::RequestErrorAtOnce => vec![first, error],
                _ => vec![first, text, last],
            };
            let end = call.line_ending;
            let events = events.iter().flatten().map(|event| write_event(event, end));
            format!(": a comment{end}{end}{}", events.collect::<String>())
        }
    };
    text.replace('~', &"x".repeat(call.padding))
}
