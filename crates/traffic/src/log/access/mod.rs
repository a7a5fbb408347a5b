//! Access logs: lines of text, each read by the [`layout`] of one format.
//!
//! The first line that fits a format exactly chooses it. Later lines are read only as far as the
//! last wanted field, and one that does not fit chooses again, so logs may be joined.

mod extras;
mod field;
mod layout;

pub(super) use self::field::RequestLine;
use self::layout::{Extent, Fit, Layout};
use super::LogFormat;
use super::format::builtin::W3C;
use super::format::template::Template;
use super::reading::{Cause, Fault};
use super::schema::{Row, Schema};
use super::time::TimeReader;
use sluicegate::Timestamp;

/// Syslog and container runtimes put up to this many words before a line.
const PREFIX_WORDS_MAX: usize = 8;

pub(super) struct AccessLog {
    layouts: Vec<Layout>,
    /// The layout that a line last fitted exactly, and after how many words.
    chosen: Option<(usize, usize)>,
    /// The names of the formats that lines have had.
    pub formats: Vec<&'static str>,
}

impl AccessLog {
    pub fn new(format: &LogFormat, schema: &Schema) -> Self {
        let formats = format.text_formats();
        let layouts =
            formats.iter().map(|(format, template)| Layout::new(format, template, schema));
        Self { layouts: layouts.collect(), chosen: None, formats: Vec::new() }
    }

    /// The W3C log that this line heads, if it heads one.
    pub fn under(line: &[u8], schema: &Schema) -> Option<Result<Self, Fault>> {
        let names = String::from_utf8_lossy(line.strip_prefix(b"#Fields:")?);
        Some(Template::w3c(&names).map_err(Fault::Ambiguous).map(|template| Self {
            layouts: vec![Layout::new(&W3C, &template, schema)],
            chosen: Some((0, 0)),
            formats: W3C.names.to_vec(),
        }))
    }

    /// Takes note of a W3C directive that follows `#Fields`.
    pub fn note(&mut self, directive: &[u8]) {
        if directive.starts_with(b"#Software: Apache Tomcat") {
            self.layouts.iter_mut().for_each(Layout::take_whole_seconds);
        }
    }

    /// Fills the row, and returns the line's time.
    #[inline]
    pub fn parse(
        &mut self,
        line: &[u8],
        times: &mut TimeReader,
        row: &mut Row,
    ) -> Result<Timestamp, Fault> {
        if let Some((index, prefix)) = self.chosen {
            let layout = &self.layouts[index];
            let scan = layout.scan(without_words(line, prefix), Extent::Wanted, row);
            if matches!(scan.fit, Fit::Whole | Fit::CutShort) {
                return layout.time(&scan, times, row);
            }
        }
        self.choose(line, times, row)
    }

    #[cold]
    fn choose(
        &mut self,
        line: &[u8],
        times: &mut TimeReader,
        row: &mut Row,
    ) -> Result<Timestamp, Fault> {
        let count = self.layouts.len();
        let all = || (0..=PREFIX_WORDS_MAX).flat_map(|words| (0..count).map(move |at| (at, words)));
        let exact = all().map(|choice| (choice, Fit::Whole));
        let damaged = self.chosen.map(|choice| (choice, Fit::Garbled));
        let is_extended = |&(index, _): &(usize, usize)| self.layouts[index].format.is_extended;
        let cut = all().filter(is_extended).map(|choice| (choice, Fit::CutShort));
        let mut cause = Cause::NotAccessLine;
        for (choice @ (index, prefix), needed) in exact.chain(cut).chain(damaged) {
            let layout = &self.layouts[index];
            row.clear();
            let scan =
                layout.scan(without_words(line, prefix), Extent::All { prefixed: prefix > 0 }, row);
            match scan.fit {
                Fit::UnclearLatency => return Err(extras::unclear_latency()),
                Fit::NoClient if self.chosen == Some(choice) => cause = Cause::NoClient,
                fit if fit == needed => {
                    let time = layout.time(&scan, times, row);
                    if matches!(time, Err(Fault::Skip(..))) {
                        continue;
                    }
                    if fit == Fit::Whole {
                        self.chosen = Some(choice);
                        if !self.formats.contains(&layout.format.names[0]) {
                            self.formats.push(layout.format.names[0]);
                        }
                    }
                    return time;
                }
                _ => {}
            }
        }
        Err(cause.into())
    }
}

#[inline]
fn without_words(mut line: &[u8], words: usize) -> &[u8] {
    for _ in 0..words {
        line = line[field::word_length(line)..].trim_ascii_start();
    }
    line
}
