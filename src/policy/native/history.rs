//! Reads `history`, which says what the usage history keeps.

use itertools::Itertools;

use super::options::read_attribute;
use crate::policy::{Domain, HistoryAttribute, HistorySettings, Mistake, yaml::Node};

const MAX_ATTRIBUTES: usize = 4;
const MAX_DAYS: u16 = 3_660;

/// Gives None if the policy turns the history off.
pub fn read(section: Option<Node<'_>>, domain: &Domain) -> Option<HistorySettings> {
    let usual = HistorySettings::default();
    let Some(section) = section.filter(|section| !section.is_empty()) else { return Some(usual) };
    if !section.is_map() {
        return section.switch()?.then_some(usual);
    }
    let [by, days] = section.fields("by: [model]", ["by", "days"]);
    Some(HistorySettings {
        by: by.map(|list| read_attributes(list, domain)).unwrap_or_default(),
        days: days.and_then(|days| days.parse("days: 90", parse_days)).unwrap_or(usual.days),
    })
}

fn read_attributes(list: Node<'_>, domain: &Domain) -> Vec<HistoryAttribute> {
    let names = list.items().filter_map(|item| {
        let name = read_attribute(item, "by: [model, project]")?;
        if !HistorySettings::COLUMNS.contains(&&*name) {
            return Some(name);
        }
        let cause = format!("`{name}` is a column of the history already");
        item.reject(|| Mistake::new(cause, "list only attributes of calls, like `by: [model]`"))
    });
    let names = names.unique().collect_vec();
    if names.len() > MAX_ATTRIBUTES {
        list.complain(
            format!("the history can be kept by at most {MAX_ATTRIBUTES} attributes"),
            "keep those that your reports need",
        );
    }
    let attribute =
        |name: String| HistoryAttribute { is_secret: domain.is_secret(&name), name: name.into() };
    names.into_iter().map(attribute).collect()
}

fn parse_days(text: &str) -> Result<u16, Mistake> {
    text.parse().ok().filter(|days| (1..=MAX_DAYS).contains(days)).ok_or_else(|| {
        Mistake::new(
            format!("`{text}` is not a number of days from 1 to {MAX_DAYS}"),
            "write it like `days: 90`, or `history: false` to keep none",
        )
    })
}
