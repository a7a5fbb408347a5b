//! One format's template, bound to the wanted fields: the parser of every access line.

use sluicegate::Timestamp;
use sluicegate_core::rules::canonical_address;

use super::extras::Extras;
use super::field::{End, Kind, RequestLine, set_unless_absent, starts_with, unquoted};
use crate::log::format::builtin::{TextFormat, VARIABLES, W3C};
use crate::log::format::template::Template;
use crate::log::reading::Fault;
use crate::log::schema::{Row, Schema, Targets};
use crate::log::time::TimeReader;
use crate::log::values;

pub(super) struct Layout {
    pub format: &'static TextFormat,
    schema: Schema,
    lead: Box<[u8]>,
    steps: Vec<Step>,
    request: RequestLine,
    /// Where a `time-taken` goes with a fraction, and without one.
    time_taken: (Targets, Targets),
    extras: Option<Extras>,
    /// How many steps it takes to read the client and the time, also the request, and all that is wanted.
    steps_to_count: usize,
    steps_to_request: usize,
    steps_wanted: usize,
}

struct Step {
    kind: Kind,
    end: End,
    after: Box<[u8]>,
    targets: Targets,
    /// Whether this is the whole time, which is then read in place and not from the row.
    is_time: bool,
}

/// How much of a line to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Wanted,
    /// All of it, to see whether it has this format, with or without words taken off its start.
    All {
        prefixed: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    Whole,
    /// It ends early, after its client and time.
    CutShort,
    /// It departs from the format after its client, time and request.
    Garbled,
    /// More than one number at its end could be the latency.
    UnclearLatency,
    NoClient,
    Other,
}

pub(super) struct Scan<'a> {
    pub fit: Fit,
    time: Option<&'a [u8]>,
}

impl Layout {
    pub fn new(format: &'static TextFormat, template: &Template, schema: &Schema) -> Self {
        let schema = schema.with_aliases(&[format.aliases, VARIABLES].concat());
        let mut steps = steps(format, template, &schema);
        let (request, time_taken) = (RequestLine::new(&schema), Self::time_taken(&schema));
        let slots = |step: &Step| -> Vec<usize> {
            let mut slots: Vec<_> = step.targets.iter().map(|target| target.slot).collect();
            match step.kind {
                Kind::Request => slots.extend(request.slots()),
                Kind::TimeTaken => slots.extend(time_taken.0.iter().map(|target| target.slot)),
                _ => {}
            }
            slots
        };
        let through =
            |is: &dyn Fn(&Step) -> bool| steps.iter().rposition(is).map_or(0, |at| at + 1);
        let has_time = |step: &Step| step.targets.iter().any(|t| schema.times.contains(&t.slot));
        let steps_to_count = through(&|step| has_time(step) || step.kind == Kind::Client);
        let steps_to_request = through(&|step| step.kind == Kind::Request).max(steps_to_count);
        let filled: Vec<usize> = steps.iter().flat_map(slots).collect();
        let extras = Extras::new(&schema, &filled, format.is_extended);
        let steps_wanted = match extras {
            Some(_) => steps.len(),
            None => through(&|step| !slots(step).is_empty()).max(steps_to_count),
        };
        let mut timed = steps.iter_mut().filter(|step| has_time(step));
        if let (Some(step), None, false) =
            (timed.next(), timed.next(), filled.contains(&schema.date))
        {
            step.is_time = true;
            step.targets.retain(|target| !schema.times.contains(&target.slot));
        }
        Self {
            format,
            schema,
            lead: template.lead.as_bytes().into(),
            steps,
            request,
            time_taken,
            extras,
            steps_to_count,
            steps_to_request,
            steps_wanted,
        }
    }

    fn time_taken(schema: &Schema) -> (Targets, Targets) {
        (schema.targets(b"request_time"), schema.targets(b"latency_ms"))
    }

    /// Reads a `time-taken` without a fraction as seconds too.
    pub fn take_whole_seconds(&mut self) {
        self.time_taken.1 = self.time_taken.0.clone();
    }

    /// Fills the row from as much of the line as fits.
    #[inline]
    pub fn scan<'a>(&self, line: &'a [u8], extent: Extent, row: &mut Row) -> Scan<'a> {
        let mut time = None;
        let fit = self.fit(line, extent, row, &mut time);
        Scan { fit, time }
    }

    #[inline]
    pub fn time(
        &self,
        scan: &Scan<'_>,
        times: &mut TimeReader,
        row: &Row,
    ) -> Result<Timestamp, Fault> {
        match scan.time {
            Some(text) => times.read(text),
            None => values::time(row, &self.schema, times),
        }
    }

    #[inline]
    fn fit<'a>(
        &self,
        line: &'a [u8],
        extent: Extent,
        row: &mut Row,
        time: &mut Option<&'a [u8]>,
    ) -> Fit {
        let Some(mut rest) = after(line, &self.lead) else { return Fit::Other };
        let count = if extent == Extent::Wanted { self.steps_wanted } else { self.steps.len() };
        let garbled = |read| if read >= self.steps_to_request { Fit::Garbled } else { Fit::Other };
        let mut client: &[u8] = &[];
        for (index, step) in self.steps[..count].iter().enumerate() {
            if matches!(step.kind, Kind::Client | Kind::Ident | Kind::Number | Kind::Size) {
                rest = rest.trim_ascii_start();
            }
            let mut value;
            (value, rest) = rest.split_at(step.end.find(rest, &step.after));
            match step.kind {
                Kind::Client => {
                    let Some(name) = client_name(value) else { return Fit::NoClient };
                    // Only at the very start of a line is a host name sure to be the client's.
                    if let Extent::All { prefixed } = extent
                        && (prefixed || (index > 0 && self.format.is_extended))
                        && !is_address(name)
                    {
                        return Fit::Other;
                    }
                    (client, value) = (name, name);
                }
                Kind::Ident if value != b"-" && (!is_address(client) || is_address(value)) => {
                    return Fit::Other;
                }
                // The last word of a prefix is no virtual host.
                Kind::Host if index == 0 && extent == (Extent::All { prefixed: true }) => {
                    return Fit::Other;
                }
                Kind::Host if value.ends_with(b",") => return garbled(index),
                Kind::Number | Kind::Size if !is_number(value) => return garbled(index),
                Kind::Size if value == b"-" => value = b"0",
                Kind::Request => self.request.set(row, value),
                Kind::TimeTaken => {
                    let (seconds, millis) = &self.time_taken;
                    row.set(if value.contains(&b'.') { seconds } else { millis }, value);
                }
                _ if matches!(step.end, End::Cell) => value = unquoted(value),
                _ => {}
            }
            if step.is_time {
                *time = Some(value);
            }
            if self.format.escapes {
                set_unless_absent(row, &step.targets, value);
            } else if !matches!(value, b"" | b"-") {
                row.set(&step.targets, value);
            }
            rest = match after(rest, &step.after) {
                Some(rest) => rest,
                None if !step.after.starts_with(rest) => return garbled(index + 1),
                // A field that runs to the end of the line may have lost its own end.
                None if index + usize::from(!rest.is_empty()) >= self.steps_to_count => {
                    return Fit::CutShort;
                }
                None => return Fit::Other,
            };
        }
        if count < self.steps.len() { Fit::Whole } else { self.fit_end(rest, row) }
    }

    /// Reads what follows the last field.
    #[inline]
    fn fit_end(&self, rest: &[u8], row: &mut Row) -> Fit {
        let Some(first) = rest.first() else { return Fit::Whole };
        // A quote after the common format is the start of the combined one.
        let is_combined = self.format.is_extended
            && self.steps.last().is_some_and(|step| step.kind == Kind::Size)
            && rest.trim_ascii_start().starts_with(b"\"");
        match &self.extras {
            _ if is_combined || !first.is_ascii_whitespace() => Fit::Garbled,
            Some(extras) if !extras.read(rest, &self.schema, row) => Fit::UnclearLatency,
            _ => Fit::Whole,
        }
    }
}

fn steps(format: &TextFormat, template: &Template, schema: &Schema) -> Vec<Step> {
    let mut steps = Vec::new();
    for (index, variable) in template.variables.iter().enumerate() {
        let kind = Kind::of(&variable.name);
        let is_last = index + 1 == template.variables.len();
        let names = [&variable.name].into_iter().chain(&variable.label);
        steps.push(Step {
            kind,
            end: match End::of(variable, kind, is_last) {
                _ if format.names == W3C.names => End::Cell,
                End::Quote if !format.escapes => End::Text,
                end => end,
            },
            after: variable.after.as_bytes().into(),
            targets: names
                .flat_map(|name| schema.targets(name.as_bytes()))
                // Each value of a `time-taken` goes to the latency of its own unit.
                .filter(|target| kind != Kind::TimeTaken || !schema.is_usual_latency(target.slot))
                .collect(),
            is_time: false,
        });
    }
    // Every line has its client and its time, so no lesser field need be read in their place.
    let is_always_there =
        |step: &Step, slot| step.kind == Kind::Client || slot == schema.times.start;
    let sure: Targets = steps
        .iter()
        .flat_map(|step| step.targets.iter().filter(|target| is_always_there(step, target.slot)))
        .copied()
        .collect();
    for step in &mut steps {
        step.targets.retain(|target| !sure.iter().any(|other| other.outranks(target)));
    }
    steps
}

/// What follows `expected` at the start of `text`.
#[inline]
fn after<'a>(text: &'a [u8], expected: &[u8]) -> Option<&'a [u8]> {
    if starts_with(text, expected) {
        return Some(&text[expected.len()..]);
    }
    // A space in a template also stands for a tab, or for several blanks.
    expected.iter().try_fold(text, |text, &expected| match text.split_first()? {
        (b' ' | b'\t', rest) if expected == b' ' => Some(rest.trim_ascii_start()),
        (&byte, rest) => (byte == expected).then_some(rest),
    })
}

/// An address or a host name; of a chain of proxies, the last.
#[inline]
fn client_name(value: &[u8]) -> Option<&[u8]> {
    let is_in_name = |byte: &u8| {
        byte.is_ascii_alphanumeric()
            || matches!(byte, b'.' | b':' | b'-' | b'_' | b'%' | b'[' | b']')
    };
    let start = value.iter().rposition(|byte| !is_in_name(byte)).map_or(0, |at| at + 1);
    let (chain, name) = value.split_at(start);
    let is_chain = chain.is_empty() || chain.trim_ascii_end().ends_with(b",");
    (is_chain && !matches!(name, b"" | b"-")).then_some(name)
}

#[inline]
fn is_number(value: &[u8]) -> bool {
    value.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+'))
}

fn is_address(word: &[u8]) -> bool {
    canonical_address(word).is_some()
}
