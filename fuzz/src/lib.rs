//! What the targets share.

use std::path::Path;
use weir::policy::Domain;

/// `text` as one YAML string, so that the input goes to our parsers and not into YAML's syntax.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A policy of one domain with this body, or None if it is refused.
pub fn policy(body: &str) -> Option<Domain> {
    let text = format!("domain: api\n{body}");
    Domain::parse(Path::new("weir.yaml"), &text)
        .inspect_err(|problems| assert!(!problems.to_string().is_empty(), "refused with no cause"))
        .ok()
}
