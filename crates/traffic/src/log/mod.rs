//! Logs in, requests out in time order.
//!
//! Each log's bytes ([`input`]) become [`lines`], which a [`parser`] turns into events, keeping only
//! the wanted fields ([`schema`]). All logs feed one [`reorder`] window; the log that is furthest
//! behind is read next, so they merge in any order given.

mod access;
mod format;
mod input;
mod json;
mod lines;
mod number;
mod options;
mod parser;
mod reading;
mod reorder;
mod schema;
mod segment;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod values;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub use self::format::LogFormat;
pub use self::input::Input;
pub use self::options::{DateOrder, Encoding, ReadOptions, TimeUnit};
pub(crate) use self::parser::Event;
pub use self::reading::{Place, Reading, Skip};
use self::reorder::Reorder;
pub(crate) use self::reorder::{Batch, Request};
use self::schema::{Row, Schema};
use self::source::{Intake, Seen, Source};
pub(crate) use self::time::MICROS_END;
use crate::Error;
use crate::text::{counted, grouped, quoted};

/// What to take from each line.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub attributes: &'a [String],
    /// If not, a `cost` that is something else, such as a price, is no reason to skip a line.
    pub costs_matter: bool,
    /// Whether to read statuses and latencies.
    pub outcomes: bool,
}

/// The requests of some logs.
pub(crate) struct Requests {
    names: Vec<String>,
    sources: Vec<Source>,
    intake: Intake,
}

impl Requests {
    pub fn open(
        inputs: &[Input],
        options: &ReadOptions,
        wanted: Wanted<'_>,
    ) -> Result<Self, Error> {
        if inputs.iter().filter(|input| input.is_standard_input()).count() > 1 {
            return Err(Error::Unusable("standard input (`-`) is named twice".into()));
        }
        let (mut names, mut sources, mut size) = (Vec::new(), Vec::new(), Some(0));
        for input in inputs {
            let parts = input.parts()?;
            let first = names.len() as u32;
            for part in &parts {
                names.push(part.name.clone());
                size = size.zip(part.size()).map(|(sum, size)| sum + size);
            }
            sources.push(Source::new((first..).zip(parts).collect()));
        }
        let schema = Schema::new(wanted, options);
        let intake = Intake {
            options: options.clone(),
            row: Row::new(&schema),
            schema,
            reorder: Reorder::default(),
            progress: if options.progress { progress_bar(size) } else { ProgressBar::hidden() },
            reading: Reading::default(),
            seen: Seen { attributes: vec![false; wanted.attributes.len()], ..Seen::default() },
        };
        Ok(Self { names, sources, intake })
    }

    /// The names of the files, for messages.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Puts the next second's requests in `batch`, unless there are no more.
    pub fn next(&mut self, batch: &mut Batch) -> Result<bool, Error> {
        loop {
            let behind = (0..self.sources.len()).min_by_key(|&index| self.sources[index].clock);
            let horizon = behind
                .map(|index| self.sources[index].clock - self.intake.options.reorder_window.into());
            if self.intake.reorder.release(horizon, batch) {
                return Ok(true);
            }
            let Some(behind) = behind else { return Ok(false) };
            if !self.sources[behind].read_block(&mut self.intake)? {
                self.sources.remove(behind);
            }
        }
    }

    /// Warns of the wanted attributes that no line had, since a rule on one means something else
    /// here than it will in service.
    pub fn warn_of_missing_fields(&mut self) {
        let Intake { schema, seen, reading, .. } = &mut self.intake;
        if seen.lines == 0 {
            return;
        }
        for (name, _) in schema.names.iter().zip(&seen.attributes).filter(|(_, had)| !**had) {
            reading
                .warnings
                .push(format!("the rules use {}, which no request has", quoted(name.as_bytes())));
        }
        if !schema.latencies.is_empty() && !seen.latencies {
            reading.warnings.push(
                "no request has a latency, so each ends as it starts; pass --latency-field".into(),
            );
        }
    }

    pub fn finish(self) -> Result<Reading, Error> {
        let Intake { mut reading, seen, .. } = self.intake;
        if reading.late_lines() > seen.lines {
            let details = reading.to_string();
            return Err(Error::Unusable(format!(
                "most lines are out of time order\n{}",
                details.trim_end()
            )));
        }
        if let Some(first) = seen.first_wild {
            let lines = counted(seen.wild_lines, "line");
            reading.warnings.push(format!(
                "{lines} over a day from the lines on either side, taken as dated ({first})"
            ));
        }
        if seen.lines == 0 {
            reading.warnings.push("the logs hold no request".into());
        }
        if seen.dropped > 0 {
            reading.warnings.push(format!(
                "the recorder had to leave out {} of the requests",
                grouped(seen.dropped)
            ));
        }
        Ok(reading)
    }
}

/// A bar that draws only on a terminal, and clears itself however reading ends.
fn progress_bar(size: Option<u64>) -> ProgressBar {
    let (bar, template) = match size {
        Some(size) => {
            (ProgressBar::new(size), "{wide_bar} {percent:>3}% of {total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "{spinner} {bytes} read, {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
