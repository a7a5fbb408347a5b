//! One log's lines, turned into events in whichever format they prove to be.

use sluicegate::Outcome;
use sluicegate_core::{Micros, Timestamp};

use super::access::AccessLog;
use super::format::builtin::JsonFormat;
use super::json::{self, JsonLines};
use super::reading::{Cause, Fault};
use super::schema::{Row, Schema};
use super::segment::{Counted, Segment};
use super::table::{Parsed, Table, check_encoding};
use super::time::TimeReader;
use super::values::{self, Marks};
use super::{LogFormat, ReadOptions, TimeUnit};

/// What a line says, apart from its attributes.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub time: Timestamp,
    /// For a line of a record, the cost of all its requests.
    pub cost: u64,
    /// How many requests a line of a record counts; `None` for the one request of any other line.
    pub count: Option<u32>,
    pub outcome: Outcome,
    pub latency: Option<Micros>,
}

pub(super) enum Item {
    /// The attributes are in the row.
    Event(Event),
    Header,
    /// So many requests were left out of a record.
    Dropped(u64),
    Nothing,
}

enum Format {
    Unknown,
    Access(AccessLog),
    W3c(AccessLog),
    Json(Box<JsonLines>),
    Table(Table),
    Record(Segment),
}

pub(super) struct Parser {
    format: Format,
    allowed: LogFormat,
    /// Whose log this is, if it proves to be JSON.
    gateway: Option<&'static JsonFormat>,
    /// The access formats, kept between lines that fit none of them.
    untried: Option<AccessLog>,
    /// Whether a line has given an event. Until one does, any line may show the format to be another.
    pub settled: bool,
    times: TimeReader,
    latency_unit: Option<TimeUnit>,
}

impl Parser {
    /// A parser for the log that starts with `head`.
    pub fn new(options: &ReadOptions, head: &[u8]) -> Self {
        Self {
            format: Format::Unknown,
            allowed: options.format.clone(),
            gateway: json::gateway(head, &options.format),
            untried: None,
            settled: false,
            times: TimeReader::new(options),
            latency_unit: options.latency_unit,
        }
    }

    /// The servers' formats that lines have been read by.
    pub fn formats(&self) -> &[&'static str] {
        match &self.format {
            Format::Access(log) | Format::W3c(log) => &log.formats,
            Format::Json(log) => log.gateway.map_or(&[], |gateway| &gateway.names[..1]),
            _ => &[],
        }
    }

    #[inline]
    pub fn parse(&mut self, line: &[u8], schema: &Schema, row: &mut Row) -> Result<Item, Fault> {
        let item = self
            .parse_as_before(line, schema, row)
            .or_else(|fault| self.reconsider(fault, line, schema, row));
        self.settled |= matches!(item, Ok(Item::Event(_)));
        item
    }

    /// How many lines before the last one were part of the same row.
    #[inline]
    pub fn earlier_lines(&self) -> u64 {
        if let Format::Table(table) = &self.format { table.earlier_lines() } else { 0 }
    }

    pub fn is_inside_quotes(&self) -> bool {
        matches!(&self.format, Format::Table(table) if table.is_inside_quotes())
    }

    #[inline]
    fn parse_as_before(
        &mut self,
        line: &[u8],
        schema: &Schema,
        row: &mut Row,
    ) -> Result<Item, Fault> {
        let trimmed = line.trim_ascii();
        row.clear();
        let time = match &mut self.format {
            Format::Table(table) if !trimmed.is_empty() || table.is_inside_quotes() => {
                match table.parse(line, row)? {
                    Parsed::Row => values::time(row, schema, &mut self.times)?,
                    Parsed::Blank | Parsed::Unfinished => return Ok(Item::Nothing),
                }
            }
            _ if trimmed.is_empty() => return Ok(Item::Nothing),
            Format::W3c(_) if trimmed.starts_with(b"#Fields:") => {
                return Err(Cause::UnknownFormat.into());
            }
            Format::W3c(log) if trimmed.starts_with(b"#") => {
                log.note(trimmed);
                return Ok(Item::Nothing);
            }
            Format::Access(log) | Format::W3c(log) => log.parse(trimmed, &mut self.times, row)?,
            Format::Json(log) => {
                log.parse(trimmed, row)?;
                values::time(row, schema, &mut self.times)?
            }
            Format::Record(segment) => {
                return Ok(match segment.parse(line, row)? {
                    Counted::Requests { time, count, cost } => Item::Event(Event {
                        time,
                        cost,
                        count: Some(count),
                        outcome: Outcome::Ok,
                        latency: None,
                    }),
                    Counted::Dropped(requests) => Item::Dropped(requests),
                });
            }
            Format::Unknown | Format::Table(_) => return Err(Cause::UnknownFormat.into()),
        };
        let marks =
            if let Format::Table(table) = &self.format { table.marks } else { Marks::DecimalPoint };
        let cost = values::cost(row, schema, marks)?;
        let latency = values::latency(row, schema, self.latency_unit, marks)?;
        Ok(Item::Event(Event {
            time,
            cost,
            count: None,
            outcome: values::outcome(row, schema),
            latency,
        }))
    }

    /// A line that does not fit may be the first of its format, or the header of a file that was
    /// joined onto another.
    #[cold]
    fn reconsider(
        &mut self,
        fault: Fault,
        line: &[u8],
        schema: &Schema,
        row: &mut Row,
    ) -> Result<Item, Fault> {
        if matches!(fault, Fault::Ambiguous(_)) {
            return Err(fault);
        }
        let unmarked = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if let Some(segment) = Segment::under(unmarked, schema) {
            self.format = Format::Record(segment?);
            return Ok(Item::Header);
        }
        if self.allowed.allows_w3c()
            && (!self.settled || matches!(self.format, Format::W3c(_)))
            && let Some(log) = AccessLog::under(unmarked, schema)
        {
            self.format = Format::W3c(log?);
            return Ok(Item::Header);
        }
        let is_object = unmarked.trim_ascii_start().starts_with(b"{");
        if (!self.settled || matches!(self.format, Format::Table(_)))
            && self.allowed.allows_tables()
            && !is_object
            && let Some(table) = Table::under(unmarked, schema)
            && !matches!(&self.format, Format::Table(before) if self.settled && !table.has_columns_of(before, schema))
        {
            check_encoding(unmarked)?;
            table.check_header(schema)?;
            self.format = Format::Table(table);
            return Ok(Item::Header);
        }
        if self.settled {
            let joined = unmarked.len() < line.len() && !matches!(self.format, Format::Table(_));
            return if joined { self.parse_as_before(unmarked, schema, row) } else { Err(fault) };
        }
        if is_object && (self.gateway.is_some() || self.allowed.allows_plain_json()) {
            self.format = Format::Json(Box::new(JsonLines::new(self.gateway, schema)));
            return self.parse_as_before(line, schema, row);
        }
        let log = self.untried.get_or_insert_with(|| AccessLog::new(&self.allowed, schema));
        match (log.parse(line.trim_ascii(), &mut self.times, row), fault) {
            (Ok(_) | Err(Fault::Ambiguous(_)), _) => {
                self.format = self.untried.take().map_or(Format::Unknown, Format::Access);
                self.parse_as_before(line, schema, row)
            }
            (_, Fault::Skip(Cause::UnknownFormat, _)) if self.allowed.is_given() => {
                Err(Cause::NotGivenFormat.into())
            }
            (_, Fault::Skip(Cause::UnknownFormat, _)) if check_encoding(line).is_err() => {
                Err(Cause::NotUtf8.into())
            }
            (_, fault) => Err(fault),
        }
    }
}
