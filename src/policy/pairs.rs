//! Reads and writes attributes as one line of text, such as `project=web,model=large`. No message
//! here may show the text, since it may hold a secret.

use itertools::Itertools;
use serde_json::{Deserializer, Value};

use super::Mistake;

const SEPARATORS: [char; 2] = [',', ';'];

/// Reads names, which it puts in lower case, and their values. A value that holds a separator or a
/// `=` is written in double quotes, as in JSON.
pub fn parse_pairs(text: &str) -> Result<Vec<(String, String)>, Mistake> {
    let (mut pairs, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let pair;
        (pair, rest) = next_pair(rest).ok_or_else(|| {
            Mistake::new(
                "an attribute is not written as NAME=VALUE",
                "write several like `project=web,model=large`, with double quotes around a value \
                 that holds `,`, `;` or `=`",
            )
        })?;
        pairs.push(pair);
    }
    if pairs.iter().map(|(name, _)| name).all_unique() {
        return Ok(pairs);
    }
    Err(Mistake::new("an attribute is given twice", "give each one value"))
}

/// Reads one pair, and gives the text that follows it and its separator.
fn next_pair(text: &str) -> Option<((String, String), &str)> {
    let (name, rest) = text.split_once('=').map(|(name, rest)| (name.trim(), rest.trim_start()))?;
    let (value, rest) = if rest.starts_with('"') {
        let mut strings = Deserializer::from_str(rest).into_iter::<String>();
        (strings.next()?.ok()?, rest[strings.byte_offset()..].trim_start())
    } else {
        let (bare, rest) = rest.split_at(rest.find(SEPARATORS).unwrap_or(rest.len()));
        // Base64 may end in `=`. Anywhere else, that is a sign of a missing separator.
        let is_one_value = !bare.trim_end().trim_end_matches('=').contains('=');
        (is_one_value.then(|| bare.trim_end().to_owned())?, rest)
    };
    let rest = if rest.is_empty() { rest } else { rest.strip_prefix(SEPARATORS)?.trim_start() };
    let is_name = !name.is_empty() && !name.contains(SEPARATORS);
    is_name.then(|| ((name.to_ascii_lowercase(), value), rest))
}

/// Writes names and values as `parse_pairs` reads them.
pub fn write_pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let is_special = |letter: char| ",;=\"".contains(letter) || letter.is_control();
    let mut pairs = pairs.into_iter().map(|(name, value)| match (name.as_ref(), value.as_ref()) {
        (name, value) if value.contains(is_special) || value.trim() != value => {
            format!("{name}={}", Value::from(value))
        }
        (name, value) => format!("{name}={value}"),
    });
    pairs.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_is_read_as_it_was_written() {
        for value in ["web", "", "Acme, Inc.", "a=b;c", "\"", " a ", "a\nb", "CORP\\ann", "50%"] {
            let pairs = vec![("a".to_owned(), value.to_owned()), ("b".into(), "1".into())];
            assert_eq!(parse_pairs(&write_pairs(pairs.clone())), Ok(pairs));
        }
    }

    #[test]
    fn text_that_may_mean_two_things_is_refused() {
        for text in ["web", "=web", "a=1 b=2", "a=1&b=2", "a==1", "a=x,y", "a=\"x\"y", "a=1,A=2"] {
            assert!(parse_pairs(text).is_err(), "{text}");
        }
    }
}
