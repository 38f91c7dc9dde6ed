//! Reads a limit's `where`, which gives some values of its `per` attributes another size.

use itertools::Itertools;

use crate::policy::{
    Domain, Mistake, Rule, Selector, ValueSize, ValueSizes,
    yaml::{Entry, Node},
};

const EXAMPLE: &str = "where: { \"model=large-*\": 800/min }";
const MAX_SIZES: usize = 1_000;

/// Gives the rule the sizes that this map lists, in place of any that it has inherited.
pub fn read(map: Node<'_>, rule: &mut Rule, domain: &Domain) {
    let entries = map.entries(EXAMPLE).collect_vec();
    if entries.len() > MAX_SIZES {
        let cause = format!("`where` has more than {MAX_SIZES} sizes");
        return map.complain(cause, "give values that have one size a pattern, like `large-*`");
    }
    let mut sized: Vec<Rule> = Vec::new();
    for Entry { name, key, value } in entries {
        let selector = Selector::parse(name).and_then(|it| it.check(rule, domain).map(|()| it));
        let Some(selector) = key.check(selector) else { continue };
        let values = selector.as_values(domain);
        let mut earlier = sized.iter().filter_map(|rule| rule.selector.as_ref());
        if let Some(wider) = earlier.find(|earlier| earlier.matches(&values)) {
            key.warn(
                format!("`{selector}` never counts, since `{wider}` matches first"),
                "put the narrower one first".into(),
            );
        }
        sized.extend(value.parse(EXAMPLE, |size| resize(rule, &selector, size)));
    }
    set(rule, sized);
}

/// Fits the sizes that the rule has from its `base` to what it has restated at `limit`.
pub fn inherit(limit: Node<'_>, rule: &mut Rule, base: &Rule, domain: &Domain) -> Option<()> {
    const REMEDY: &str = "restate `where` here, or clear it with `where: {}`";
    // A rule that changes only its count shares the sizes, as each of many tenants may.
    if limit.is_map() || rule.counter != base.counter {
        let resized = written(rule).map(|(selector, old)| {
            selector.check(rule, domain)?;
            resize(rule, selector, &old.short_form())
        });
        let sized = limit.check(resized.try_collect().map_err(|Mistake { cause, .. }| {
            Mistake::new(
                format!("the `where` that this limit inherits does not suit it: {cause}"),
                REMEDY,
            )
        }))?;
        set(rule, sized);
    }
    if rule.unlimited {
        rule.by_value.take_if(|_| base.is_off());
    } else if !base.fits_within(rule)
        && let Some((selector, larger)) = written(rule).find(|(_, it)| !it.fits_within(rule))
    {
        let (name, size) = (&rule.name, larger.short_form());
        limit.warn(
            format!("`{name}` is lowered here, but stays {size} where {selector}"),
            REMEDY.into(),
        );
    }
    Some(())
}

/// Makes a change to the rule, and to the rule of each of its sizes.
pub fn change_all(rule: &mut Rule, change: impl Fn(&mut Rule)) {
    let was_off = rule.is_off();
    let mut sized = written(rule).map(|(_, sized)| sized.clone()).collect_vec();
    sized.iter_mut().chain([&mut *rule]).for_each(change);
    set(rule, sized);
    rule.by_value.take_if(|_| was_off);
}

/// Gives the sizes that the policy lists for the rule, even if it is switched off.
fn written(rule: &Rule) -> impl Iterator<Item = (&Selector, &Rule)> {
    let sizes = rule.options.value_sizes.iter().flat_map(|sizes| sizes.sizes());
    sizes.filter_map(|ValueSize { rule, .. }| Some((rule.selector.as_ref()?, rule)))
}

fn resize(rule: &Rule, selector: &Selector, size: &str) -> Result<Rule, Mistake> {
    let sized = rule.resized_for(selector, size)?;
    if sized.counter == rule.counter {
        return Ok(sized);
    }
    Err(Mistake::new(
        format!("`{size}` has another period than its limit, whose counter it shares"),
        format!(
            "write it per {}, or make it a limit of its own with `match`",
            rule.limit.rate.period
        ),
    ))
}

fn set(rule: &mut Rule, sized: Vec<Rule>) {
    let sizes = sized.into_iter().map(|rule| ValueSize { rule, ceiling: None });
    rule.options.value_sizes = ValueSizes::new(sizes);
    rule.by_value = rule.options.value_sizes.clone();
}
