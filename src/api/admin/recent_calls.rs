//! Reads what the store remembers of one client's calls.

use super::request::AdminRequest;
use crate::{
    activity::{
        TopList,
        history::{TopRow, Window},
        samples::SAMPLES_PER_CLIENT,
    },
    decision::{Account, AccountLimit, Attributes, RefusedCall},
    directory::{Client, DirectoryRecord, PinnedTenant},
    limit::Millis,
    storage::StoreError,
};

/// Refused calls are tried again for as long as the list of the last hour can show them.
const REFUSAL_MEMORY: Millis = 65 * 60_000;

/// What the store remembers of a client's calls, on all replicas.
#[derive(Default)]
pub struct RecentCalls {
    /// This is the tier that its latest call brought.
    pub tier: Option<String>,
    /// It is known what tier that call brought, if any.
    pub knows_tier: bool,
    /// These are samples of its refused calls, each with its time, newest first.
    pub refused: Vec<(RefusedCall, Millis)>,
    /// These count its refusals of the last hour, by endpoint and limit.
    pub refusals: Vec<TopRow>,
}

impl RecentCalls {
    pub async fn read(request: &AdminRequest, client: &str) -> Result<Self, StoreError> {
        let history = request.admin.current_history().await?;
        let domain = request.domain().name();
        let tiers = history.latest_tiers(domain, Some(client)).await?;
        let refused = history.refused_calls(domain, client, REFUSAL_MEMORY).await?;
        Ok(Self {
            knows_tier: !tiers.is_empty(),
            tier: tiers.into_values().next().flatten(),
            refused: refused.into_iter().take(SAMPLES_PER_CLIENT).collect(),
            refusals: history
                .top(domain, TopList::Refused, Window::Hour, Some(client), usize::MAX)
                .await?,
        })
    }

    /// Says whether the client has left any trace, in its calls, its record or its own limits.
    pub fn shows_activity(&self, record: &DirectoryRecord, limits: &[AccountLimit<'_>]) -> bool {
        let mut own =
            limits.iter().filter(|limit| !limit.rule.shared || !limit.rule.options.per.is_empty());
        let has_usage = own.any(|limit| {
            let by_value = limit.by_value.iter().filter_map(|value| value.state);
            by_value.chain(limit.state).any(|state| state.reading.used > 0)
        });
        has_usage || !record.is_empty() || self.tier.is_some() || !self.refusals.is_empty()
    }
}

/// Says whether a client has a record, usage or refusals, as far as the store can tell.
pub async fn is_active(request: &AdminRequest, client: Client<'_>) -> bool {
    let (Ok(index), Ok(past)) =
        (request.index(), RecentCalls::read(request, &client.shown()).await)
    else {
        return false;
    };
    let Ok(domain) = request.native_domain() else { return false };
    let (attributes, pinned) = (Attributes::default(), PinnedTenant::default());
    let account = Account::new(&request.admin.limiter, domain, client, (&attributes, &pinned));
    let (limits, _) = account.limits(&request.admin.limiter).await;
    past.shows_activity(&index.current_record(&client.shown()), &limits)
}
