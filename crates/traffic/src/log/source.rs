//! One log, or one record's segments, read a block of lines at a time.

use std::collections::VecDeque;
use std::io;

use indicatif::ProgressBar;
use sluicegate_core::{Micros, Timestamp};

use super::lines::{Line, Lines};
use super::parser::{Event, Item, Parser};
use super::reading::{Cause, Fault, Reading};
use super::reorder::Reorder;
use super::schema::{Row, Schema};
use super::{Input, ReadOptions};
use crate::Error;
use crate::text::moment;

/// A log's clock is the earliest time in its last block, so that one wild timestamp cannot move it.
const BLOCK_LINES: usize = 256;
/// A log that has given no request after this many unreadable lines never will.
const PREAMBLE_LINES_MAX: usize = 10_000;
/// A line this far from the lines on both sides of it is reported.
const WILD_GAP: Micros = Micros::from_secs(24 * 3600);

/// What all the sources fill.
pub(super) struct Intake {
    pub options: ReadOptions,
    pub schema: Schema,
    pub row: Row,
    pub reorder: Reorder,
    pub progress: ProgressBar,
    pub reading: Reading,
    pub seen: Seen,
}

/// What the logs have had in them so far.
#[derive(Default)]
pub(super) struct Seen {
    pub lines: u64,
    /// For each attribute, whether any line had it.
    pub attributes: Vec<bool>,
    pub latencies: bool,
    pub dropped: u64,
    pub wild_lines: u64,
    pub first_wild: Option<String>,
}

pub(super) struct Source {
    /// The files still to open, each with its number among all the files.
    waiting: VecDeque<(u32, Input)>,
    file: Option<File>,
    /// About where reading has got to.
    pub clock: Timestamp,
}

struct File {
    input: Input,
    number: u32,
    lines: Lines,
    line: u64,
    parser: Parser,
    /// The unreadable lines before the first request, which a header would show to be titles.
    preamble: Vec<(u64, Cause, Option<String>)>,
    /// The last two requests' lines and times, the later one last.
    recent: [Option<(u64, Timestamp)>; 2],
}

impl Source {
    pub fn new(files: VecDeque<(u32, Input)>) -> Self {
        Self { waiting: files, file: None, clock: Timestamp::EPOCH }
    }

    /// Reads some lines, and says whether there may be more.
    pub fn read_block(&mut self, intake: &mut Intake) -> Result<bool, Error> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let Some((number, input)) = self.waiting.pop_front() else { return Ok(false) };
                self.file.insert(File::open(number, input, intake)?)
            }
        };
        let mut earliest = None;
        for _ in 0..BLOCK_LINES {
            if !file.read_line(intake, &mut earliest)? {
                file.finish(intake)?;
                self.file = None;
                break;
            }
            if intake.reorder.is_full() {
                break;
            }
        }
        self.clock = earliest.unwrap_or(self.clock);
        Ok(true)
    }
}

impl File {
    fn open(number: u32, input: Input, intake: &Intake) -> Result<Self, Error> {
        let text = input.text(intake.options.encoding, &intake.progress);
        let mut lines = Lines::new(text.map_err(|cause| input.error(cause))?);
        let parser = Parser::new(&intake.options, lines.head());
        Ok(Self { input, number, lines, line: 0, parser, preamble: Vec::new(), recent: [None; 2] })
    }

    #[inline]
    fn read_line(
        &mut self,
        intake: &mut Intake,
        earliest: &mut Option<Timestamp>,
    ) -> Result<bool, Error> {
        let (item, earlier_lines) = match self.lines.next() {
            Ok(Some(Line::Text(text))) => (
                self.parser.parse(text, &intake.schema, &mut intake.row),
                self.parser.earlier_lines(),
            ),
            Ok(Some(Line::TooLong)) => (Err(Cause::TooLong.into()), 0),
            Ok(None) => return Ok(false),
            // The recorder is still writing it, or was killed. Every whole line is good.
            Err(cause)
                if cause.kind() == io::ErrorKind::UnexpectedEof && self.input.is_segment() =>
            {
                return Ok(false);
            }
            Err(cause) => return Err(self.input.error(cause)),
        };
        self.line += 1;
        let first_line = self.line - earlier_lines;
        match item {
            Ok(Item::Event(event)) => {
                if self.accept(&event, first_line, intake) {
                    *earliest = Some(earliest.map_or(event.time, |time| time.min(event.time)));
                }
            }
            Ok(Item::Header) => self.preamble.clear(),
            Ok(Item::Dropped(requests)) => {
                intake.seen.dropped = intake.seen.dropped.saturating_add(requests)
            }
            Ok(Item::Nothing) => {}
            Err(Fault::Skip(cause, example)) => self.skip(first_line, cause, example, intake)?,
            Err(Fault::Ambiguous(cause)) => {
                return Err(Error::Line { log: self.input.name.clone(), line: first_line, cause });
            }
        }
        Ok(true)
    }

    #[inline]
    fn accept(&mut self, event: &Event, line: u64, intake: &mut Intake) -> bool {
        if !self.preamble.is_empty() {
            self.report_preamble(&mut intake.reading);
        }
        if !intake.reorder.hold(event, self.number, line, &intake.row, intake.schema.attributes) {
            intake.reading.skip(
                Cause::Late,
                Some(format!("dated {}", moment(event.time))),
                &self.input.name,
                line,
            );
            return false;
        }
        let seen = &mut intake.seen;
        seen.lines += 1;
        seen.latencies |= event.latency.is_some();
        for (slot, had) in seen.attributes.iter_mut().enumerate() {
            *had = *had || intake.row.get(slot).is_some();
        }
        let far = |a: Timestamp, b: Timestamp| a.0.abs_diff(b.0) > WILD_GAP.0;
        if let [Some((_, before)), Some((line, time))] = self.recent
            && far(time, event.time)
            && far(time, before)
            && !far(before, event.time)
        {
            seen.wild_lines += 1;
            seen.first_wild.get_or_insert_with(|| {
                format!("{}:{line}, dated {}", self.input.name, moment(time))
            });
        }
        self.recent = [self.recent[1], Some((line, event.time))];
        true
    }

    /// Skips the lines from `first` to the current one.
    #[cold]
    fn skip(
        &mut self,
        first: u64,
        cause: Cause,
        example: Option<String>,
        intake: &mut Intake,
    ) -> Result<(), Error> {
        for line in first..=self.line {
            self.preamble.push((line, cause, example.clone()));
        }
        if self.parser.settled {
            self.report_preamble(&mut intake.reading);
        } else if cause == Cause::UnclearTimeUnit {
            let cause = format!("the time {} is a number", example.unwrap_or_default());
            let cause = cause + " whose unit is unclear; pass --time-unit s, ms, us or ns";
            return Err(Error::Line { log: self.input.name.clone(), line: first, cause });
        } else if cause == Cause::SpreadsheetDate {
            let cause = format!("{} ({})", cause.words(), example.unwrap_or_default());
            return Err(Error::Line { log: self.input.name.clone(), line: first, cause });
        } else if self.preamble.len() >= PREAMBLE_LINES_MAX {
            return Err(self.unreadable());
        }
        Ok(())
    }

    fn report_preamble(&mut self, reading: &mut Reading) {
        for (line, cause, example) in self.preamble.drain(..) {
            reading.skip(cause, example, &self.input.name, line);
        }
    }

    fn finish(&mut self, intake: &mut Intake) -> Result<(), Error> {
        for format in self.parser.formats() {
            if !intake.reading.formats.contains(format) {
                intake.reading.formats.push(format);
            }
        }
        if self.parser.is_inside_quotes() {
            self.skip(self.line - self.parser.earlier_lines(), Cause::OpenQuote, None, intake)?;
        }
        if self.preamble.is_empty() { Ok(()) } else { Err(self.unreadable()) }
    }

    fn unreadable(&mut self) -> Error {
        let mut reading = Reading::default();
        self.report_preamble(&mut reading);
        Error::Unusable(format!(
            "{}: no line gives a request\n{}",
            self.input.name,
            reading.to_string().trim_end()
        ))
    }
}
