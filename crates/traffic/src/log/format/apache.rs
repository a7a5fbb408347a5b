//! The notation of Apache's `LogFormat` and Tomcat's `pattern`, translated to nginx's variables.

use super::template::Template;

const OTHER_TIME: &str = "other_time";

pub(super) fn template(mut text: &str) -> Result<Template, String> {
    let (mut template, mut times) = (Template::default(), Times::default());
    while let Some((before, directive)) = text.split_once('%') {
        template.push_text(before);
        // `%>s` and `%!200,304{Referer}i` choose when a value is logged, not how.
        let is_modifier = |c: char| c.is_ascii_digit() || "<>!,".contains(c);
        let directive = directive.trim_start_matches(is_modifier);
        let (argument, rest) = match directive.strip_prefix('{') {
            Some(braced) => braced.split_once('}').ok_or("a `%{` is never closed")?,
            None => ("", directive),
        };
        let mut rest = rest.chars();
        match rest.next() {
            Some('%') => template.push_text("%"),
            Some('t') => times.push(&mut template, argument)?,
            // Apache's directives of two letters: the trailers `^ti` and `^to`, and `^FB`.
            Some('^') => {
                let letters: String = rest.by_ref().take(2).collect();
                template.push_variable(&format!("%{{{argument}}}^{letters}"))?;
            }
            Some(letter) if letter.is_ascii_alphabetic() => {
                template.push_variable(&variable(letter, argument))?;
            }
            _ => return Err("a `%` has no letter after it".into()),
        }
        text = rest.as_str();
    }
    template.push_text(text);
    Ok(template)
}

fn variable(letter: char, argument: &str) -> String {
    let argument = argument.to_ascii_lowercase().replace('-', "_");
    let name = match (letter, argument.as_str()) {
        ('h' | 'a', "" | "remote") => "remote_addr",
        ('h' | 'a', _) => "realip_remote_addr",
        ('l', _) => "ident",
        ('u', _) => "remote_user",
        ('r', "") => "request",
        ('m', _) => "request_method",
        ('U', _) => "uri",
        ('q', _) => "query_string",
        ('H', _) => "server_protocol",
        ('s', "") => "status",
        ('b' | 'B', _) => "body_bytes_sent",
        ('O', _) => "bytes_sent",
        ('v', _) => "server_name",
        ('V', _) => "host",
        ('p', "remote") => "remote_port",
        ('p', _) => "port",
        ('D', _) | ('T', "us") => "latency_us",
        ('T', "ms") => "latency_ms",
        ('T', "ns") => "latency_ns",
        ('T', _) => "request_time",
        ('i', header) => return format!("http_{header}"),
        ('o', header) => return format!("sent_http_{header}"),
        ('C' | 'c', cookie) => return format!("cookie_{cookie}"),
        (_, "") => return format!("%{letter}"),
        (_, name) => name,
    };
    name.to_owned()
}

/// Reads `%t` and `%{FORMAT}t`. Several in a row, as in `%{%F %T}t.%{msec_frac}t %{%z}t`, are one time.
#[derive(Default)]
struct Times {
    /// Whether the format's first time is the request's end. A time of the other moment is only a field.
    is_end: Option<bool>,
}

impl Times {
    fn push(&mut self, template: &mut Template, argument: &str) -> Result<(), String> {
        let (is_end, pattern) = match argument.split_once(':').unwrap_or((argument, "")) {
            (moment @ ("begin" | "end"), pattern) => (moment == "end", pattern),
            _ => (false, argument),
        };
        let is_first_moment = *self.is_end.get_or_insert(is_end) == is_end;
        let name = match pattern {
            _ if !is_first_moment => OTHER_TIME,
            "" => "time_local",
            "sec" | "msec" | "usec" => "msec",
            _ => "time_iso8601",
        };
        if pattern.is_empty() {
            template.push_text("[");
            template.push_variable(name)?;
            template.push_text("]");
            return Ok(());
        }
        let goes_on = template.variables.last().is_some_and(|last| match &*last.name {
            _ if last.after.len() > 1 => false,
            "msec" | "time_iso8601" | OTHER_TIME if pattern.ends_with("_frac") => true,
            last => last == name && name != "msec",
        });
        if !goes_on {
            template.push_variable(name)?;
        }
        let time = template.variables.last_mut().expect("a time was pushed");
        // Two of strftime's conversions have spaces of their own.
        let written = pattern.replace("%c", "%a %b %e %T %Y").replace("%r", "%T %p");
        time.spaces += (std::mem::take(&mut time.after) + &written).split([' ', '\t']).count() - 1;
        Ok(())
    }
}
