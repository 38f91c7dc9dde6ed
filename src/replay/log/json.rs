//! Reads a line of JSON. Values are taken as they are met, so those before any damage still count.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::fields::{Fields, LineValues, push_plain};

/// Kong logs a consumer's tags in this field, and the tag with this prefix names its tier.
const KONG_TAGS: &str = "consumertags";
const KONG_TIER_PREFIX: &str = "tier:";

/// Puts the line's wanted fields in `values`. `name` is only a buffer to work in.
pub fn read(line: &str, fields: &Fields, values: &mut LineValues, name: &mut String) {
    let mut walk = |line: &str| {
        name.clear();
        ValueFinder { fields, values, name }
            .deserialize(&mut serde_json::Deserializer::from_str(line))
    };
    if walk(line).is_err() && line.contains("\\x") {
        // Without `escape=json`, nginx writes escapes that JSON does not have.
        let _ = walk(&line.replace("\\x", "\\u00"));
    }
}

/// Returns whether the line is a list of several objects. Reading only the first would lose the
/// others unnoticed.
pub fn is_list(line: &str) -> bool {
    let rest = line.strip_prefix('[').filter(|rest| rest.trim_start().starts_with('{'));
    rest.is_some_and(|rest| {
        let mut items = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        matches!(items.next(), Some(Ok(_))) && rest[items.byte_offset()..].contains('{')
    })
}

/// A visitor that passes each wanted value to `values`, without building a tree.
struct ValueFinder<'a> {
    fields: &'a Fields,
    values: &'a mut LineValues,
    /// The plain names of the keys that lead to this value, run together.
    name: &'a mut String,
}

impl ValueFinder<'_> {
    fn reborrow(&mut self) -> ValueFinder<'_> {
        ValueFinder { fields: self.fields, values: self.values, name: self.name }
    }

    fn offer<E>(self, value: &str) -> Result<(), E> {
        let value =
            if self.name == KONG_TAGS { value.strip_prefix(KONG_TIER_PREFIX) } else { Some(value) };
        if let Some((targets, value)) = self.fields.targets(self.name).zip(value) {
            self.values.offer(targets, value);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ValueFinder<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueFinder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        let outer = self.name.len();
        while map.next_key_seed(KeyAppender(self.name))?.is_some() {
            if self.fields.targets(self.name).is_some() {
                map.next_value_seed(self.reborrow())?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
            self.name.truncate(outer);
        }
        Ok(())
    }

    /// Visits each item, of which the first wins. Caddy logs each header as a list.
    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self.reborrow())?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.offer(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.offer(&value.to_string())
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.offer(&value.to_string())
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.offer(&value.to_string())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.offer(&value.to_string())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

/// A visitor that appends a key's letters and digits to a name, in lower case.
struct KeyAppender<'a>(&'a mut String);

impl<'de> DeserializeSeed<'de> for KeyAppender<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for KeyAppender<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<(), E> {
        push_plain(self.0, key);
        Ok(())
    }
}
