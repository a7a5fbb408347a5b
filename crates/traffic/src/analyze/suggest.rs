//! Limits chosen from traffic, each with its evidence.
//!
//! A caller whose busiest clock minute has `c` requests sends at most `2c + c × T` in any `T` minutes.
//! A token bucket that refills `c` a minute and holds `2c` therefore never denies it.
//!
//! The totals are sized by a replay of the callers' limits, from what those admit. So a flood does not
//! stretch them, and a total with twice the rate and burst of the busiest second denies nothing more.

use std::fmt::Write;

use sluicegate::Rules;

use super::{Analysis, Api, Callers};
use crate::text::{clipped, counted, escaped, grouped, moment, share};
use crate::{Error, Input, ReadOptions, Replay, RuleReport};
use sluicegate_core::rules::scalar;

/// No caller is held below this, however quiet the log: a person clicking sends as many.
const CALLER_PER_MINUTE_MIN: u64 = 10;
const TOTAL_PER_SECOND_MIN: u64 = 10;
/// An API gets a total of its own if it has this share of the requests.
const API_PERCENT_MIN: u64 = 5;
const API_RULES_MAX: usize = 8;
/// Such files put no load on a backend, so they get no total of their own.
const STATIC_ENDINGS: [&str; 11] =
    ["css", "js", "ico", "png", "jpg", "jpeg", "gif", "svg", "webp", "woff", "woff2"];

enum Subject<'a> {
    Callers(&'a Callers),
    Api(&'a Api),
    Everything,
}

struct Draft<'a> {
    name: String,
    subject: Subject<'a>,
}

pub(super) fn rules_file(
    analysis: &Analysis,
    logs: &[Input],
    options: &ReadOptions,
) -> Result<String, Error> {
    let Some((first, last)) = analysis.first.zip(analysis.last) else {
        return Err(Error::Unusable("the logs hold no request to choose limits from".into()));
    };
    let drafts = drafts(analysis);
    let trial: String = drafts.iter().map(|draft| draft.yaml(None)).collect();
    let rules = Rules::parse(&format!("rules:\n{trial}")).map_err(|cause| {
        Error::Unusable(format!("cannot write rules for this traffic: {cause}"))
    })?;
    let report = Replay::new(rules).run(logs, options)?;

    let mut file = format!(
        "# Suggested from {}, {} to {} UTC.\n\
         # On that traffic these rules would have denied {} ({}).\n\
         # Run them with `mode: shadow` before you enforce them.\n\nrules:",
        counted(report.requests, "request"),
        moment(first),
        moment(last),
        grouped(report.denied),
        share(report.denied, report.requests),
    );
    for (draft, rule) in drafts.iter().zip(&report.rules) {
        file.push('\n');
        for line in draft.evidence(rule).lines() {
            let _ = writeln!(file, "  # {line}");
        }
        file += &draft.yaml(Some(rule));
    }
    Ok(file)
}

fn drafts(analysis: &Analysis) -> Vec<Draft<'_>> {
    // A name with escapes, a hashed secret or a star of its own, would not match itself in a rule.
    let can_match = |api: &Api| match api.attribute {
        _ if api.name.contains("hash:") => false,
        "path" => api.name.starts_with('/') && !api.name.contains('\\'),
        _ => !api.name.is_empty() && !api.name.contains(['\\', '*']),
    };
    let is_major = |api: &Api| api.requests * 100 >= analysis.requests * API_PERCENT_MIN;
    let apis = analysis
        .apis
        .iter()
        .filter(|api| is_major(api) && can_match(api) && !is_static_file(api))
        .take(API_RULES_MAX);
    let subjects = (analysis
        .callers
        .iter()
        .map(|callers| (format!("per-{}", callers.attribute), Subject::Callers(callers))))
    .chain(apis.map(|api| {
        (format!("total-{}", if api.name == "/" { "root" } else { &api.name }), Subject::Api(api))
    }))
    .chain([("total".to_owned(), Subject::Everything)]);

    let mut drafts = Vec::<Draft<'_>>::new();
    for (words, subject) in subjects {
        let words =
            words.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
        name.truncate(48);
        if drafts.iter().any(|draft| draft.name == name) {
            name = format!("{name}-{}", drafts.len() + 1);
        }
        drafts.push(Draft { name, subject });
    }
    drafts
}

fn is_static_file(api: &Api) -> bool {
    api.attribute == "path"
        && api.name.rsplit_once('.').is_some_and(|(_, ending)| STATIC_ENDINGS.contains(&ending))
}

impl Draft<'_> {
    /// The rule. Until there is a replay to size it from, a total only counts.
    fn yaml(&self, replayed: Option<&RuleReport>) -> String {
        let mut fields = vec![format!("name: {}", self.name)];
        match self.subject {
            Subject::Callers(callers) => {
                let attribute = scalar(&callers.attribute);
                fields.extend([
                    format!("match: {{ {attribute}: \"*\" }}"),
                    format!("per: [{attribute}]"),
                ]);
            }
            Subject::Api(api) => {
                fields.push(format!("match: {{ {}: {} }}", api.attribute, scalar(&api.name)))
            }
            Subject::Everything => {}
        }
        match (&self.subject, replayed) {
            (Subject::Callers(callers), _) => {
                let ordinary = callers.ordinary_per_minute.max(CALLER_PER_MINUTE_MIN);
                let (limit, burst) = (round_up(ordinary + ordinary / 4), round_up(2 * ordinary));
                fields.extend([format!("limit: {limit}/min"), format!("burst: {burst}")]);
            }
            (_, Some(rule)) => {
                fields.push(format!(
                    "limit: {}/s",
                    round_up(2 * rule.admitted_peak_per_second).max(TOTAL_PER_SECOND_MIN)
                ));
            }
            (_, None) => fields.push("limit: unlimited".into()),
        }
        format!("  - {}\n    unit: requests\n", fields.join("\n    "))
    }

    fn evidence(&self, rule: &RuleReport) -> String {
        let Subject::Callers(callers) = self.subject else {
            return format!(
                "{}; the busiest second had {} that the limits above admit. This is twice that or more:\n\
                 set it to what the backend can take. Would have denied none.",
                counted(rule.matched, "request"),
                grouped(rule.admitted_peak_per_second),
            );
        };
        let (peaks, attribute) = (callers.peak_per_minute, escaped(callers.attribute.as_bytes()));
        let [median, p90, max, ordinary] =
            [peaks.p50, peaks.p90, peaks.max, callers.ordinary_per_minute].map(grouped);
        let mut evidence = format!(
            "{} by {attribute}. Their busiest minutes: median {median}, p90 {p90}, highest {max}.\n\
             Leaving out {} far above the rest, 99% stay within {ordinary} a minute; no such caller is denied.\n",
            counted(callers.distinct, "caller"),
            grouped(callers.outliers),
        );
        if rule.denied == 0 {
            return evidence + "Would have denied none.";
        }
        let (denied, keys) = (counted(rule.denied, "request"), counted(rule.keys_denied, "caller"));
        let _ = writeln!(
            evidence,
            "Would have denied {denied} ({}) of {keys}:",
            share(rule.denied, rule.matched)
        );
        for count in rule.top_denied.iter().take(5) {
            let _ = writeln!(evidence, "  {}: {}", clipped(&count.key), grouped(count.requests));
        }
        evidence
    }
}

/// The next number that a person would choose.
fn round_up(number: u64) -> u64 {
    let scale = 10u64.pow(number.max(10).ilog10() - 1);
    let steps = [10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100];
    steps.into_iter().map(|step| step * scale).find(|&round| round >= number).unwrap_or(number)
}
