//! The messages and stubs of Envoy's rate-limit service. All but [`Entry`] are generated.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::generated::{
    config::core::v3::HeaderValue,
    extensions::common::ratelimit::v3::{
        RateLimitDescriptor, rate_limit_descriptor::RateLimitOverride,
    },
    service::ratelimit::v3::{
        RateLimitRequest, RateLimitResponse, rate_limit_response,
        rate_limit_service_client::RateLimitServiceClient,
    },
};

pub const SERVICE_NAME: &str = "envoy.service.ratelimit.v3.RateLimitService";
/// An answer that was decided without Redis has this field in its dynamic metadata.
const DEGRADED_FIELD: &str = "degraded";
/// An answer whose binding limit counts money or decimals has what is left of it in this field.
const REMAINING_FIELD: &str = "remaining";

impl RateLimitResponse {
    /// Adds to the metadata that the call was decided without Redis, if it was. Envoy can log this,
    /// and does not show it to the end client.
    pub fn with_degraded(mut self, is_degraded: bool) -> Self {
        if is_degraded {
            let metadata = self.dynamic_metadata.get_or_insert_default();
            metadata.fields.insert(DEGRADED_FIELD.into(), true.into());
        }
        self
    }

    /// Adds to the metadata what is left, as in `$12.50`, which a status has no way to say.
    pub fn with_written_remaining(mut self, remaining: Option<String>) -> Self {
        if let Some(remaining) = remaining {
            let metadata = self.dynamic_metadata.get_or_insert_default();
            metadata.fields.insert(REMAINING_FIELD.into(), remaining.into());
        }
        self
    }

    pub fn written_remaining(&self) -> Option<&str> {
        match &self.dynamic_metadata.as_ref()?.fields.get(REMAINING_FIELD)?.kind {
            Some(pbjson_types::value::Kind::StringValue(remaining)) => Some(remaining),
            _ => None,
        }
    }

    pub fn is_degraded(&self) -> bool {
        let metadata = self.dynamic_metadata.as_ref();
        metadata.is_some_and(|metadata| metadata.fields.contains_key(DEGRADED_FIELD))
    }
}

/// One key and value of a descriptor.
///
/// The protocol calls them strings, but they come from end users' headers and may not be UTF-8.
/// They are read as bytes, since Envoy lets a request through if its rate-limit call fails.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message, Serialize, Deserialize)]
#[serde(from = "JsonEntry", into = "JsonEntry")]
pub struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

impl Entry {
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into().into(), value: value.into().into() }
    }

    /// Returns the key and the value as text.
    pub fn texts(&self) -> (Cow<'_, str>, Cow<'_, str>) {
        (as_text(&self.key), as_text(&self.value))
    }
}

/// Returns the bytes as text. If they are not UTF-8 they are escaped, so that different values stay
/// different.
pub fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string().into(), Cow::from)
}

/// An [`Entry`] in proto3 JSON, where null stands for an empty string.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonEntry {
    key: Option<String>,
    value: Option<String>,
}

impl From<JsonEntry> for Entry {
    fn from(entry: JsonEntry) -> Self {
        Self::new(entry.key.unwrap_or_default(), entry.value.unwrap_or_default())
    }
}

impl From<Entry> for JsonEntry {
    fn from(entry: Entry) -> Self {
        let (key, value) = entry.texts();
        Self { key: Some(key.into()), value: Some(value.into()) }
    }
}

#[allow(clippy::all, reason = "generated")]
mod generated {
    macro_rules! package {
        ($name:literal) => {
            pub mod v3 {
                include!(concat!(env!("OUT_DIR"), "/envoy.", $name, ".v3.rs"));
                include!(concat!(env!("OUT_DIR"), "/envoy.", $name, ".v3.serde.rs"));
            }
        };
    }

    pub mod config {
        pub mod core {
            package!("config.core");
        }
    }
    pub mod extensions {
        pub mod common {
            pub mod ratelimit {
                package!("extensions.common.ratelimit");
            }
        }
    }
    pub mod service {
        pub mod ratelimit {
            package!("service.ratelimit");
        }
    }
    pub mod r#type {
        package!("r#type");
    }
}
