//! Handles the request that lists a client's refused calls.

use axum::Json;
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::Offset};
use serde_json::{Value, json};

use super::{
    names::Purpose,
    request::{AdminRequest, ApiError, Path},
    words::moment,
};
use crate::{
    activity::refusals::{DAYS_KEPT, RefusalList},
    directory::Client,
    policy::parse_timeout,
    replay::words::counted,
};

const DAY: SignedDuration = SignedDuration::from_hours(24);

pub async fn list(
    request: AdminRequest,
    Path(typed): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let client = request.client_named(&typed, Purpose::Look).await?;
    let (query, now) = (&request.parameters, Timestamp::now());
    let kept_from = midnight_before(now) - DAY * DAYS_KEPT as i32;
    let from = query.from.as_deref().map_or(Ok(kept_from), |text| parse_time(text, now, false))?;
    // Another replica's clock may be ahead.
    let to = query.to.as_deref().map_or(Ok(now + DAY), |text| parse_time(text, now, true))?;
    if to <= from {
        return Err(ApiError::invalid("`to` must be later than `from`"));
    }

    request.admin.limiter.metrics.activity.refusal_recorder.hurry();
    let history = request.admin.current_history().await?;
    let whose = (Client::parse(&client)?.class(), &*client);
    let RefusalList { mut entries, gaps } =
        history.refusals(request.domain().name(), whose, from..to).await?;
    let calls: u64 = entries.iter().map(|entry| entry.calls).sum();
    let summed: u64 = entries.iter().filter(|it| it.until.is_some()).map(|it| it.calls).sum();
    if query.request_id.is_some() {
        entries.retain(|entry| entry.details.request_id == query.request_id);
    }

    let mut notes = Vec::new();
    if summed > 0 {
        let [summed, calls] = [summed, calls].map(|calls| counted(calls, "call"));
        notes.push(format!("Of {calls} refused, Weir has kept {summed} only in sums by the hour."));
    }
    notes.extend(gaps.iter().map(|gap| {
        format!(
            "From {} to {}, too many clients were refused to keep all, so calls may be missing.",
            moment(gap.start),
            moment(gap.end),
        )
    }));
    if from < kept_from {
        notes.push(format!("Refusals before {} are no longer kept.", moment(kept_from)));
    }
    let total = entries.len();
    entries.truncate(request.count());
    Ok(Json(json!({
        "client": client,
        "calls": calls,
        "total": total,
        "refusals": entries,
        "is_complete": gaps.is_empty() && from >= kept_from,
        "notes": notes,
    })))
}

fn midnight_before(time: Timestamp) -> Timestamp {
    time - SignedDuration::from_nanos(time.as_nanosecond().rem_euclid(DAY.as_nanos()) as i64)
}

/// Reads a time, a day, or how long ago something was. One with no offset is in UTC. A day stands
/// for its start, or as the end of a range for its end.
fn parse_time(text: &str, now: Timestamp, is_end: bool) -> Result<Timestamp, ApiError> {
    let text = text.trim();
    let of_day = |midnight: Timestamp| midnight.checked_add(DAY * i32::from(is_end)).ok();
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || now.checked_sub(parse_timeout(text.trim_end_matches("ago")).ok()?).ok();
    let time = match &*text.to_lowercase() {
        "today" => of_day(midnight_before(now)),
        "yesterday" => of_day(midnight_before(now) - DAY),
        _ if text.contains(':') => text.parse().ok().or_else(in_utc),
        _ => in_utc().and_then(of_day).or_else(ago),
    };
    time.ok_or_else(|| {
        ApiError::invalid(format_args!(
            "`{text}` is not a time; write it like 2027-03-09T14:00Z, 2027-03-09, yesterday, or 2h \
             for two hours ago"
        ))
    })
}
