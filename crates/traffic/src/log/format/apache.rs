//! The notation of Apache's `LogFormat` and Tomcat's `pattern`, translated to nginx's variables.

use super::template::Template;

pub(super) fn template(mut text: &str) -> Result<Template, String> {
    let mut template = Template::default();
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
            Some('t') => push_time(&mut template, argument)?,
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
        ('h' | 'a', "") => "remote_addr",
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

fn push_time(template: &mut Template, pattern: &str) -> Result<(), String> {
    match pattern.trim_start_matches("begin:").trim_start_matches("end:") {
        "" | "begin" | "end" => {
            template.push_text("[");
            template.push_variable("time_local")?;
            template.push_text("]");
        }
        "sec" | "msec" | "usec" => template.push_variable("msec")?,
        pattern => {
            // `%{%F %T}t.%{msec_frac}t %{%z}t` is one time.
            let goes_on = template
                .variables
                .last()
                .is_some_and(|last| last.name == "time_iso8601" && last.after.len() <= 1);
            if !goes_on {
                template.push_variable("time_iso8601")?;
            }
            let time = template.variables.last_mut().expect("a time was pushed");
            time.spaces += (std::mem::take(&mut time.after) + pattern).matches(' ').count();
        }
    }
    Ok(())
}
