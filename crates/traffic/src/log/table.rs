//! CSV and TSV under a header.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::lines::LINE_BYTES_MAX;
use super::reading::{Cause, Fault, NOT_UTF8};
use super::schema::{Row, Schema, Targets};
use super::values::Marks;
use crate::text::quoted;

const SEPARATORS: [u8; 4] = *b"|;,\t";
/// A quoted cell that runs over more lines than this has lost its closing quote.
const ROW_LINES_MAX: u64 = 100;

pub(super) struct Table {
    cells: Cells,
    /// The wanted columns, left to right.
    columns: Vec<(usize, Targets)>,
    width: usize,
    pub marks: Marks,
}

/// What a line of a table comes to.
pub(super) enum Parsed {
    Row,
    /// Every cell is empty.
    Blank,
    /// A quoted cell goes on in the next line.
    Unfinished,
}

impl Table {
    /// The table that this line heads, if it names a time column.
    pub fn under(line: &[u8], schema: &Schema) -> Option<Self> {
        let split = |separator: u8| line.split(move |&byte| byte == separator);
        let with_time = SEPARATORS
            .into_iter()
            .filter(|&separator| split(separator).any(|name| schema.is_time(name)));
        let separator = with_time.max_by_key(|&separator| split(separator).count())?;
        // Where the comma is the decimal mark, spreadsheets separate cells with something else.
        let marks = match separator {
            b',' => Marks::DecimalPoint,
            b';' => Marks::LikelyDecimalComma,
            _ => Marks::Unknown,
        };
        let mut cells = Cells::new(separator);
        cells.feed(line).then_some(())?;
        let names = || (0..cells.count).map(|column| cells.get(column));
        let columns = names()
            .map(|name| schema.targets(name))
            .enumerate()
            .filter(|(_, targets)| !targets.is_empty());
        let (columns, width) = (columns.collect(), cells.count);
        names().any(|name| schema.is_time(name)).then_some(())?;
        Some(Self { cells, columns, width, marks })
    }

    /// Tells the header of a file that was joined on from a bad row in which some cell says `time`.
    pub fn has_columns_of(&self, before: &Self, schema: &Schema) -> bool {
        let has = |slot: usize| {
            self.columns.iter().any(|(_, targets)| targets.iter().any(|t| t.slot == slot))
        };
        let mut wanted = before.columns.iter().flat_map(|(_, targets)| targets);
        wanted.all(|target| schema.times.contains(&target.slot) || has(target.slot))
    }

    /// Refuses a header, just read, that leaves the meaning of every row in doubt.
    pub fn check_header(&self, schema: &Schema) -> Result<(), Fault> {
        let filling = |slot: usize| {
            let columns = self
                .columns
                .iter()
                .filter(move |(_, targets)| targets.iter().any(|t| t.slot == slot));
            columns.map(|&(column, _)| self.cells.get(column))
        };
        for slot in 0..schema.names.len() {
            if let Some(name) =
                filling(slot).find(|&name| filling(slot).filter(|&other| other == name).count() > 1)
            {
                return Err(Fault::Ambiguous(format!("two columns are named {}", quoted(name))));
            }
        }
        if schema.cost_is_named && filling(schema.cost).next().is_none() {
            let name = quoted(schema.names[schema.cost].as_bytes());
            return Err(Fault::Ambiguous(format!(
                "the header has no column {name} for --cost-field"
            )));
        }
        Ok(())
    }

    /// How many lines before the last belong to the row that was last parsed.
    pub fn earlier_lines(&self) -> u64 {
        self.cells.lines.saturating_sub(1)
    }

    pub fn is_inside_quotes(&self) -> bool {
        self.cells.open
    }

    pub fn parse(&mut self, line: &[u8], row: &mut Row) -> Result<Parsed, Fault> {
        check_encoding(line)?;
        let cells = &mut self.cells;
        if !cells.feed(line) {
            if cells.lines < ROW_LINES_MAX && cells.filled < LINE_BYTES_MAX {
                return Ok(Parsed::Unfinished);
            }
            cells.reader.reset();
            cells.open = false;
            return Err(Cause::OpenQuote.into());
        }
        let empty_from =
            |start: usize| (start..cells.count).all(|column| cells.get(column).is_empty());
        if empty_from(0) {
            return Ok(Parsed::Blank);
        }
        if self.columns.last().is_some_and(|&(last, _)| last >= cells.count)
            || !empty_from(self.width)
        {
            return Err(Cause::CellCount.into());
        }
        for (column, targets) in &self.columns {
            match cells.get(*column) {
                [] => {}
                value => row.set(targets, value),
            }
        }
        Ok(Parsed::Row)
    }
}

/// A value in another encoding would silently match no rule.
#[inline]
pub(super) fn check_encoding(line: &[u8]) -> Result<(), Fault> {
    if line.is_ascii() || str::from_utf8(line).is_ok() {
        return Ok(());
    }
    Err(Fault::Ambiguous(NOT_UTF8.into()))
}

/// The cells of one row.
struct Cells {
    reader: Box<Reader>,
    bytes: Vec<u8>,
    filled: usize,
    ends: Vec<usize>,
    count: usize,
    lines: u64,
    open: bool,
}

impl Cells {
    fn new(separator: u8) -> Self {
        let reader = Box::new(ReaderBuilder::new().delimiter(separator).build());
        Self {
            reader,
            bytes: vec![0; 256],
            filled: 0,
            ends: vec![0; 16],
            count: 0,
            lines: 0,
            open: false,
        }
    }

    /// Takes one line, and says whether it ends a row.
    fn feed(&mut self, line: &[u8]) -> bool {
        if !self.open {
            (self.filled, self.count, self.lines) = (0, 0, 0);
        }
        self.lines += 1;
        self.open = true;
        for mut input in [line, b"\n"] {
            while !input.is_empty() {
                let (result, read, written, ended) = self.reader.read_record(
                    input,
                    &mut self.bytes[self.filled..],
                    &mut self.ends[self.count..],
                );
                (input, self.filled, self.count) =
                    (&input[read..], self.filled + written, self.count + ended);
                match result {
                    ReadRecordResult::OutputFull => self.bytes.resize(self.bytes.len() * 2, 0),
                    ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                    ReadRecordResult::Record => self.open = false,
                    ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
                }
            }
        }
        !self.open
    }

    fn get(&self, column: usize) -> &[u8] {
        let start = column.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        let cell = &self.bytes[start..self.ends[column]];
        match cell.trim_ascii() {
            // A space after the separator hides the opening quote from the CSV reader.
            [b'"', inner @ .., b'"'] if cell[0] == b' ' => inner,
            trimmed => trimmed,
        }
    }
}
