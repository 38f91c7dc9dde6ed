//! What the targets share.

use std::path::Path;

use weir::policy::{FormatSettings, Policy};

/// `text` as one YAML string, so that the input goes to our parsers and not into YAML's syntax.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A policy of one domain with this body, or None if it is refused.
pub fn policy(body: &str) -> Option<Policy> {
    let text = format!("domain: api\n{body}");
    Policy::parse(Path::new("weir.yaml"), &text, &FormatSettings::default())
        .inspect_err(|problems| assert!(!problems.to_string().is_empty(), "refused with no cause"))
        .ok()
}
