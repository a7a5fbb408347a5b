//! A line's layout: variables with fixed text between them.

use super::builtin::TIME_VARIABLES;

/// Far more than any server's format has. It bounds the work that a `#Fields` line can ask for.
const VARIABLES_MAX: usize = 256;

#[derive(Clone, Debug, Default)]
pub(in crate::log) struct Template {
    /// The text before the first variable.
    pub lead: String,
    pub variables: Vec<Variable>,
}

#[derive(Clone, Debug)]
pub(in crate::log) struct Variable {
    pub name: String,
    /// A second name from the text before it, as `rt` in `rt=$request_time`.
    pub label: Option<String>,
    /// How many spaces its value always has.
    pub spaces: usize,
    /// The text up to the next variable.
    pub after: String,
}

impl Template {
    /// Reads nginx's notation: `$name` or `${name}`.
    pub fn nginx(text: &str) -> Result<Self, String> {
        let mut parts = text.split('$');
        let mut template = Self::default();
        template.push_text(parts.next().unwrap_or_default());
        for part in parts {
            let (name, after) = match part.strip_prefix('{') {
                Some(braced) => braced.split_once('}').ok_or("a `${` is never closed")?,
                None => part.split_at(part.find(|c| !is_in_name(c)).unwrap_or(part.len())),
            };
            if name.is_empty() {
                return Err("a `$` has no name after it".into());
            }
            template.push_variable(&name.to_ascii_lowercase())?;
            template.push_text(after);
        }
        Ok(template)
    }

    /// Reads the names on a W3C log's `#Fields:` line.
    pub fn w3c(names: &str) -> Result<Self, String> {
        let mut template = Self::default();
        for (index, name) in names.split_ascii_whitespace().enumerate() {
            template.push_text(if index == 0 { "" } else { " " });
            template.push_variable(name)?;
        }
        Ok(template)
    }

    pub(super) fn push_text(&mut self, text: &str) {
        self.variables.last_mut().map_or(&mut self.lead, |last| &mut last.after).push_str(text);
    }

    pub(super) fn push_variable(&mut self, name: &str) -> Result<(), String> {
        if self.variables.len() == VARIABLES_MAX {
            return Err(format!("a format has at most {VARIABLES_MAX} fields"));
        }
        let before = match self.variables.last() {
            Some(last) if last.after.is_empty() => match name {
                // A query is read as the end of the path before it.
                "is_args" | "args" | "query_string" => return Ok(()),
                // A path starts at its slash.
                _ if name.ends_with("uri") => "",
                _ => return Err(format!("nothing separates `{}` from `{name}`", last.name)),
            },
            Some(last) => &last.after,
            None => &self.lead,
        };
        let spaces = match name {
            "time_local" => 1,
            "request" => 2,
            _ => 0,
        };
        let label = label(before).map(str::to_owned);
        self.variables.push(Variable { name: name.into(), label, spaces, after: String::new() });
        Ok(())
    }

    /// Refuses a template whose lines could not be put in order.
    pub(super) fn with_time(self) -> Result<Self, String> {
        let is_time = |variable: &Variable| {
            TIME_VARIABLES.contains(&&*variable.name) || variable.name.starts_with("time")
        };
        if self.variables.iter().any(is_time) {
            return Ok(self);
        }
        Err("the format has no time: $time_local, $time_iso8601, $msec or %t".into())
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The name that ends a text such as ` rt=`, ` client="` or `,"user":"`.
fn label(before: &str) -> Option<&str> {
    let before = before.strip_suffix('"').unwrap_or(before);
    let named = before.strip_suffix('=').or_else(|| before.trim_end().strip_suffix("\":"))?;
    named.rsplit(|c| !is_in_name(c) && c != '-').next().filter(|name| !name.is_empty())
}

/// The format itself, from a string that may have been copied from a configuration file with its
/// directive, its quotes and their escapes.
pub(super) fn unquoted(text: &str) -> String {
    let text = text.trim();
    let is_quoted = ["log_format ", "LogFormat ", "'"].iter().any(|start| text.starts_with(start))
        || (text.starts_with('"') && text.contains("\\\""));
    let (mut format, mut quote, mut characters) = (String::new(), None, text.chars());
    while let Some(character) = characters.next() {
        match character {
            '"' | '\'' if is_quoted && quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            _ if is_quoted && quote.is_none() => {}
            '\\' => match characters.next() {
                Some('t') => format.push('\t'),
                Some('n') | None => {}
                Some(escaped) => format.push(escaped),
            },
            _ => format.push(character),
        }
    }
    format.trim().to_owned()
}
