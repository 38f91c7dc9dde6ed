//! Parses what `--format` says: a format's name, nginx's `log_format` or Envoy's format string.

use itertools::Itertools;

use super::formats::{Format, NAMED};

/// The format that the user says a log is in.
#[derive(Clone)]
pub enum ChosenFormat {
    Named(&'static Format),
    Custom(FormatString),
}

impl ChosenFormat {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Some(format) = NAMED.iter().find(|it| it.name.eq_ignore_ascii_case(text.trim())) {
            return Ok(Self::Named(format));
        }
        let string = FormatString::parse(&unescape(&unquote(text.trim())))?;
        if string.variables.is_empty() {
            return Err(format!(
                "give one of {}; or give nginx's log_format or Envoy's format string in single \
                 quotes, like '$remote_addr [$time_local] \"$request\"'",
                NAMED.iter().map(|format| format.name).format(", ")
            ));
        }
        Ok(Self::Custom(string))
    }
}

/// Variables, and the fixed text around them.
#[derive(Clone, Default)]
pub struct FormatString {
    /// The text before the first variable.
    pub start: String,
    pub variables: Vec<Variable>,
}

#[derive(Clone)]
pub struct Variable {
    /// The name is in lower case. A request's header is named as in nginx, like `http_x_api_key`.
    pub name: String,
    /// How many spaces the value always has in it.
    pub spaces: usize,
    /// The text between this variable and the next.
    pub after: String,
}

impl Variable {
    pub fn is_path(&self) -> bool {
        matches!(&*self.name, "request_uri" | "uri" | "path")
    }
}

impl FormatString {
    /// Parses nginx's variables if the text has any, and otherwise Envoy's commands.
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_nginx = text.match_indices('$').any(|(at, _)| nginx_variable(&text[at..]).is_some());
        let mut string = Self::default();
        let mut rest = text.trim();
        while let Some(character) = rest.chars().next() {
            let variable = if is_nginx { nginx_variable(rest) } else { envoy_command(rest)? };
            if let Some((variable, length)) = variable {
                string.push(variable)?;
                rest = &rest[length..];
            } else {
                let last = string.variables.last_mut();
                last.map_or(&mut string.start, |last| &mut last.after).push(character);
                let is_doubled = !is_nginx && rest.starts_with("%%");
                rest = &rest[character.len_utf8() + usize::from(is_doubled)..];
            }
        }
        Ok(string)
    }

    /// Adds a variable. It may touch the last one only if it is a path, or the query after one.
    fn push(&mut self, variable: Variable) -> Result<(), String> {
        if let Some(last) = self.variables.last().filter(|last| last.after.is_empty()) {
            if last.is_path() && matches!(&*variable.name, "is_args" | "args" | "query_string") {
                return Ok(());
            }
            if !variable.is_path() {
                return Err(format!(
                    "nothing stands between `{}` and `{}`, so they cannot be told apart; write \
                     them as one variable",
                    last.name, variable.name
                ));
            }
        }
        self.variables.push(variable);
        Ok(())
    }
}

/// Parses a `$name` or `${name}` at the start of the text, and also returns its length.
fn nginx_variable(text: &str) -> Option<(Variable, usize)> {
    let rest = text.strip_prefix('$')?;
    let (name, length) = match rest.strip_prefix('{') {
        Some(rest) => rest.split_once('}').map(|(name, _)| (name, name.len() + "${}".len()))?,
        None => word(rest).map(|name| (name, name.len() + 1))?,
    };
    let name = name.to_lowercase();
    let spaces = match &*name {
        "time_local" => 1,
        "request" => 2,
        _ => 0,
    };
    Some((Variable { name, spaces, after: String::new() }, length))
}

/// Parses a `%COMMAND(ARGUMENT):LENGTH%` at the start of the text, and also returns its length.
fn envoy_command(text: &str) -> Result<Option<(Variable, usize)>, String> {
    let Some(rest) = text.strip_prefix('%').filter(|rest| !rest.starts_with('%')) else {
        return Ok(None);
    };
    let parts = || {
        let command = word(rest).filter(|word| *word == word.to_uppercase())?;
        let rest = &rest[command.len()..];
        let (argument, rest) =
            rest.strip_prefix('(').map_or(Some(("", rest)), |rest| rest.split_once(')'))?;
        let rest = rest.trim_start_matches(|c: char| c == ':' || c.is_ascii_digit());
        Some((command, argument, rest.strip_prefix('%')?))
    };
    let (command, argument, rest) = parts().ok_or_else(|| {
        format!(
            "`{}` is not one of Envoy's commands, like %START_TIME%; write the format of another \
             server with nginx's variables, like $remote_addr",
            text.split(' ').next().unwrap_or(text)
        )
    })?;
    let name = match command {
        "START_TIME" | "START_TIME_LOCAL" => "start_time".to_owned(),
        "PATH" => "path".to_owned(),
        "REQ" | "REQUEST_HEADER" | "REQ_WITHOUT_QUERY" => {
            // In `A?B`, B stands in where a request has no A.
            match argument.split_once(':') {
                Some((_, pseudo_header)) => pseudo_header.to_owned(),
                None => format!("http_{}", argument.split('?').next().unwrap_or(argument)),
            }
        }
        "RESP" | "RESPONSE_HEADER" => format!("sent_http_{argument}"),
        _ if argument.is_empty() => command.to_owned(),
        _ => format!("{command}_{argument}"),
    };
    let name = name.to_lowercase().replace('-', "_");
    let variable = Variable { name, spaces: argument.matches(' ').count(), after: String::new() };
    Ok(Some((variable, text.len() - rest.len())))
}

/// Returns the letters, digits and underscores that the text starts with, if there are any.
fn word(text: &str) -> Option<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().filter(|it| !it.is_empty())
}

/// Joins the quoted strings of a whole `log_format` directive. Other text is returned as it is.
fn unquote(text: &str) -> String {
    if !text.starts_with("log_format") && !text.starts_with('\'') {
        return text.to_owned();
    }
    let (mut joined, mut open) = (String::new(), None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (open, character) {
            (None, '\'' | '"') => open = Some(character),
            (None, _) => {}
            (Some(_), '\\') => joined.extend([character].into_iter().chain(characters.next())),
            (Some(quote), _) if quote == character => open = None,
            (Some(_), _) => joined.push(character),
        }
    }
    joined
}

/// Replaces the escapes that a format has in a config file.
fn unescape(text: &str) -> String {
    text.replace("\\t", "\t").replace("\\n", "\n").replace("\\\"", "\"").replace("\\'", "'")
}
