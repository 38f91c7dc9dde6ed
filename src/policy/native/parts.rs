//! Joins the documents that add to one domain, so that they are read as one.

use itertools::Itertools;

use crate::policy::{
    lowercase,
    yaml::{Document, Joining},
};

/// Gives one document for each domain, in the order in which the domains first appear. A document
/// that names no domain stays alone.
pub fn join(documents: Vec<Document<'_>>) -> impl Iterator<Item = Document<'_>> {
    let by_domain = documents.into_iter().enumerate().into_group_map_by(|(index, document)| {
        let name = document.root().find("domain").and_then(|domain| domain.value.as_text());
        name.map(|name| lowercase(name.trim()).into_owned()).ok_or(*index)
    });
    by_domain.into_values().sorted_by_key(|parts| parts[0].0).filter_map(|parts| {
        let mut parts = parts.into_iter().map(|(_, part)| part).collect_vec();
        if parts.len() == 1 { parts.pop() } else { Document::join(parts, joining) }
    })
}

/// Says which keys several documents may have. Any key that is not listed here belongs to one.
fn joining(path: &[&str]) -> Joining {
    match path {
        // The letter case of a domain's name is part of each counter's key.
        ["domain"] => Joining::Alike,
        ["endpoints" | "meters" | "limits" | "shared" | "tiers"]
        | ["allow" | "deny" | "forward_auth"]
        | ["tiers", _]
        | ["forward_auth", "attributes"] => Joining::Entries,
        ["tenants"] => Joining::ExactEntries,
        ["allow" | "deny", _] => Joining::Items,
        _ => Joining::Never,
    }
}
