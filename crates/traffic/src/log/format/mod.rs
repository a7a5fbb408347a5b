//! Log formats as data: the [`builtin`] ones, and [`template`]s in nginx's or [`apache`]'s notation.

mod apache;
pub(super) mod builtin;
pub(super) mod template;

use std::str::FromStr;

use self::builtin::{JSON_FORMATS, JsonFormat, TEXT_FORMATS, TextFormat};
use self::template::Template;
use crate::text::quoted;

const JSON_NAMES: &[&str] = &["json", "jsonl"];
const TABLE_NAMES: &[&str] = &["csv", "tsv"];
const W3C_NAMES: &[&str] = &["w3c", "iis", "cloudfront"];

/// The format of some logs: a name such as `haproxy`, an nginx `log_format` or an Apache
/// `LogFormat`. By default each log is read by the built-in format that its lines fit.
///
/// ```
/// use sluicegate_traffic::LogFormat;
///
/// assert!("ingress-nginx".parse::<LogFormat>().is_ok());
/// assert!("$msec $remote_addr $request_uri".parse::<LogFormat>().is_ok());
/// assert!("%h %r".parse::<LogFormat>().unwrap_err().contains("no time"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct LogFormat(Choice);

#[derive(Clone, Debug, Default)]
enum Choice {
    #[default]
    Any,
    Named(&'static str),
    Template(Template),
}

impl LogFormat {
    fn allows(&self, names: &[&str]) -> bool {
        match self.0 {
            Choice::Any => true,
            Choice::Named(name) => names.contains(&name),
            Choice::Template(_) => false,
        }
    }

    pub(super) fn is_given(&self) -> bool {
        !matches!(self.0, Choice::Any)
    }

    pub(super) fn allows_tables(&self) -> bool {
        self.allows(TABLE_NAMES)
    }

    pub(super) fn allows_w3c(&self) -> bool {
        self.allows(W3C_NAMES)
    }

    pub(super) fn allows_plain_json(&self) -> bool {
        self.allows(JSON_NAMES)
    }

    pub(super) fn json_formats(&self) -> impl Iterator<Item = &'static JsonFormat> {
        JSON_FORMATS.iter().filter(|format| self.allows(format.names))
    }

    /// The text formats that a line may have, in the order to try them.
    pub(super) fn text_formats(&self) -> Vec<(&'static TextFormat, Template)> {
        if let Choice::Template(template) = &self.0 {
            return vec![(&builtin::GIVEN, template.clone())];
        }
        let template = |format: &TextFormat| {
            Template::nginx(&format.template.concat()).expect("the built-in templates are valid")
        };
        let allowed = TEXT_FORMATS.iter().filter(|format| self.allows(format.names));
        allowed.map(|format| (format, template(format))).collect()
    }
}

impl FromStr for LogFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(['$', '%']) {
            let text = template::unquoted(text);
            let template =
                if text.contains('$') { Template::nginx(&text) } else { apache::template(&text) }?;
            return Ok(Self(Choice::Template(template.with_time()?)));
        }
        let text_names = TEXT_FORMATS.iter().map(|format| format.names);
        let json_names = JSON_FORMATS.iter().map(|format| format.names);
        let all = text_names.chain(json_names).chain([JSON_NAMES, TABLE_NAMES, W3C_NAMES]);
        let mut names: Vec<&str> = all.flatten().copied().collect();
        if let Some(name) = names.iter().find(|name| name.eq_ignore_ascii_case(text.trim())) {
            return Ok(Self(Choice::Named(name)));
        }
        names.sort_unstable();
        names.dedup();
        Err(format!(
            "no format is named {}; give an nginx log_format or Apache LogFormat string in single \
             quotes, or one of {}",
            quoted(text.as_bytes()),
            names.join(", ")
        ))
    }
}
