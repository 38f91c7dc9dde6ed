//! Reads `forward_auth`, which names the headers that a gateway sets for Weir.

use http::HeaderName;

use crate::policy::{
    Domain, ForwardAuth, Mistake,
    attribute::{self, CORS_ORIGIN, CORS_PREFLIGHT, HOST, METHOD, PATH, REMOTE_ADDRESS},
    yaml::{Entry, Node},
};

const EXAMPLE: &str = "tenant: X-Org";

/// Reads the section, once all of the domain's limits have been read.
pub fn read(section: Option<Node<'_>>, domain: &Domain) -> ForwardAuth {
    let [attributes, hits] = section
        .map(|section| section.fields("attributes: { tenant: X-Org }", ["attributes", "hits"]))
        .unwrap_or_default();
    let mut forward_auth = ForwardAuth {
        attributes: Vec::new(),
        hits: hits.and_then(|header| header.parse("hits: X-Cost", parse_header)),
        needs_host: domain.rules().any(|(_, rule)| rule.options.attributes().any(|it| it == HOST))
            || domain.history.as_ref().is_some_and(|history| history.names_attribute(HOST)),
    };
    for Entry { name, key, value } in attributes.into_iter().flat_map(|it| it.entries(EXAMPLE)) {
        let name = key.check(parse_attribute(name));
        if let Some(pair) = name.zip(value.parse(EXAMPLE, parse_header)) {
            forward_auth.attributes.push(pair);
        }
    }
    forward_auth
}

fn parse_attribute(name: &str) -> Result<Box<str>, Mistake> {
    let lower = name.to_ascii_lowercase();
    let (cause, suggestion) = match &*lower {
        REMOTE_ADDRESS | METHOD | PATH | HOST | CORS_ORIGIN | CORS_PREFLIGHT => {
            ("comes from a header that is fixed for each gateway", "remove it here")
        }
        _ if attribute::is_instruction(name) => (
            "needs a report after the response, which forward auth does not send",
            "remove it here; for a cost, write `hits: X-Cost` beside `attributes`",
        ),
        _ => return Ok(lower.into()),
    };
    Err(Mistake::new(format!("`{name}` {cause}"), suggestion))
}

fn parse_header(name: &str) -> Result<HeaderName, Mistake> {
    // nginx's variables begin with `$`, which the name of a header may do too.
    name.parse().ok().filter(|_| !name.starts_with('$')).ok_or_else(|| {
        Mistake::new(format!("`{name}` is not the name of a header"), "write it like `X-Org`")
    })
}
