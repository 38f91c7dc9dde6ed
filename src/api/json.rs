//! Reads a request's body as proto3 JSON, and takes what other languages' encoders really send.

use std::{borrow::Cow, sync::LazyLock};

use regex_lite::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Reads a message, or says what is wrong with it.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let (text, _, _) = encoding_rs::UTF_8.decode(body);
    serde_json::from_str(&text).or_else(|_| parse_leniently(&text))
}

/// Reads what the generated readers refuse. Those are quick, but take no null, nor a number in
/// place of text, and do not say which field is wrong.
fn parse_leniently<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut value = serde_json::from_str(&spell_out_lone_surrogates(text))
        .map_err(|error| error.to_string())?;
    tidy(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| {
        let cause = error.to_string();
        cause.replace(
            "data did not match any variant of untagged enum Content",
            "not a whole number, or negative, or too large",
        )
    })
}

/// Drops null fields, and makes text of the numbers and booleans that stand where text belongs.
fn tidy(value: &mut Value) {
    const TEXTS: [&str; 7] =
        ["domain", "key", "value", "lease", "reservation", "idempotency_key", "idempotencyKey"];
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for (name, field) in fields {
                tidy(field);
                match field {
                    Value::Object(map) if name == "attributes" => {
                        map.values_mut().for_each(make_text)
                    }
                    _ if TEXTS.contains(&&**name) => make_text(field),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// Turns a number or a boolean into text. A number that has lost digits is left to be refused,
/// since it would stand for several users.
fn make_text(value: &mut Value) {
    let text = match &*value {
        Value::Number(number) if number.is_f64() => number
            .as_f64()
            .filter(|float| float.abs() < 2_f64.powi(53))
            .map(|float| float.to_string()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    };
    if let Some(text) = text {
        *value = text.into();
    }
}

/// Turns the escape of half a surrogate pair into plain text. Some languages write an end user's
/// stray byte so, and it must not make the call invalid.
fn spell_out_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")
            .expect("the pattern is valid")
    });
    ESCAPE.replace_all(json, |found: &Captures| {
        [if found.get(1).is_some() { r"\" } else { "" }, &found[0]].concat()
    })
}
