//! Reads which tenant, days and groups a request for the usage history means.

use axum::http::StatusCode;
use itertools::Itertools;
use jiff::{civil::Date, tz::TimeZone};

use crate::{
    api::admin::{
        names::Purpose,
        request::{AdminRequest, ApiError},
        self_service,
        tokens::Role,
    },
    decision::{Account, Attributes},
    directory::{Client, PinnedTenant},
    policy::{HistorySettings, Mistake, lowercase},
    storage::system_time,
    usage::{ANONYMOUS, Day, Dimension, UsageQuery},
};

const DEFAULT_DAYS: i32 = 30;
/// No time zone's date is further ahead of another's.
const MAX_DAYS_AHEAD: i32 = 2;

pub struct Question {
    /// This names one tenant as it is shown, or is None for all.
    pub tenant: Option<String>,
    pub by: Vec<Dimension>,
    /// The tenant's time zone, or else the policy's.
    pub zone: TimeZone,
    pub from: Day,
    pub to: Day,
    /// No last day was given, so it is today wherever a tenant is.
    is_open_ended: bool,
}

impl Question {
    pub async fn new(request: &AdminRequest) -> Result<Self, ApiError> {
        let (domain, parameters) = (request.native_domain()?, &request.parameters);
        let history = domain.history.as_ref().ok_or_else(|| {
            ApiError::invalid("this domain keeps no usage, since its policy has `history: false`")
        })?;
        let (tenant, zone) = match parameters.tenant.as_deref() {
            Some(typed) => find_tenant(request, typed).await.map(|(name, it)| (Some(name), it))?,
            None => (None, domain.calendar.zone.clone()),
        };
        let is_tenant = |name: &str| matches!(Client::parse(name), Ok(Client::Tenant(_)));
        if request.user.role == Role::SelfService && !tenant.as_deref().is_some_and(is_tenant) {
            return Err(ApiError::new(StatusCode::FORBIDDEN, self_service::MAY_ONLY));
        }

        let today = Day::at(system_time(), &zone);
        let oldest = today.plus(1 - i32::from(history.days));
        let to = parameters.to.as_deref().map(parse_days).transpose()?.map(|(_, last)| last);
        let from = parameters.from.as_deref().map(parse_days).transpose()?.map(|(first, _)| first);
        let last = to.unwrap_or(today);
        let from = from.unwrap_or(last.plus(1 - DEFAULT_DAYS).max(oldest).min(last));
        // An export that lacked some of its days would look complete.
        if from < oldest {
            return Err(ApiError::invalid(format_args!(
                "{from} is no longer kept; the policy's `history` keeps {} days, from {oldest} on",
                history.days
            )));
        }
        if to.is_some_and(|to| to < from) {
            return Err(ApiError::invalid(format_args!("{last} is before the first day, {from}")));
        }
        let by = parse_dimensions(parameters.by.as_deref().unwrap_or("tenant,day"), history)?;
        Ok(Self { tenant, by, zone, from, to: last.max(from), is_open_ended: to.is_none() })
    }

    pub fn query<'a>(&'a self, domain: &'a str) -> UsageQuery<'a> {
        let last = self.to.plus(if self.is_open_ended { MAX_DAYS_AHEAD } else { 0 });
        UsageQuery { domain, tenant: self.tenant.as_deref(), days: self.from..=last }
    }
}

/// Finds the tenant that a name or an API key means, and its time zone.
async fn find_tenant(request: &AdminRequest, typed: &str) -> Result<(String, TimeZone), ApiError> {
    let name = request.client_named(typed, Purpose::Look).await?;
    let client = Client::parse(&name)?;
    if !matches!(client, Client::Tenant(_) | Client::Anonymous) {
        return Err(ApiError::invalid(format_args!(
            "`{name}` is not a tenant; the usage of all such clients is summed as `{ANONYMOUS}`"
        )));
    }
    let call = (&Attributes::default(), &PinnedTenant::default());
    let account = Account::new(&request.admin.limiter, request.native_domain()?, client, call);
    let zone = account.calendar().zone.clone();
    Ok((name.clone(), zone))
}

/// Reads a date or a month, and gives its first and its last day.
fn parse_days(text: &str) -> Result<(Day, Day), Mistake> {
    let date = |text: &str| Date::strptime("%Y-%m-%d", text).ok();
    let day = date(text.trim()).map(|day| (day, day));
    let month = || date(&format!("{}-01", text.trim())).map(|first| (first, first.last_of_month()));
    day.or_else(month).map(|(first, last)| (first.into(), last.into())).ok_or_else(|| {
        Mistake::new(format!("`{text}` is not a date"), "write it like 2027-03-31, or 2027-03")
    })
}

fn parse_dimensions(list: &str, history: &HistorySettings) -> Result<Vec<Dimension>, Mistake> {
    let attributes = history.by.iter().map(|it| Dimension::Attribute((*it.name).into()));
    let known = [Dimension::Tenant, Dimension::Day, Dimension::Month];
    let known = known.into_iter().chain(attributes).collect_vec();
    let find = |name: &str| {
        known.iter().find(|it| it.name() == lowercase(name)).cloned().ok_or_else(|| {
            let known = known.iter().map(Dimension::name).join(", ");
            Mistake::new(
                format!("the history is not kept by `{name}`"),
                format!("use {known}, or add it to `by` under the policy's `history`"),
            )
        })
    };
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    names.map(find).process_results(|found| found.unique().collect())
}
