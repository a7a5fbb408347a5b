//! The lines of a traffic record, as [`record`](crate::record) describes them.

use sluicegate_core::{Micros, TOKENS_MAX, Timestamp};

use super::number::whole;
use super::reading::{Cause, Fault};
use super::schema::{Row, Schema, Targets};
use super::time::MICROS_END;
use crate::record::{ABSENT, DROPPED, MAGIC, ROW_REQUESTS_MAX, VERSION};
use crate::text::quoted;

pub(super) struct Segment {
    columns: Vec<Targets>,
}

pub(super) enum Counted {
    /// So many requests within the second from `time`, costing so much in all.
    Requests {
        time: Timestamp,
        count: u32,
        cost: u64,
    },
    Dropped(u64),
}

impl Segment {
    /// The segment that this line heads, if it heads one.
    pub fn under(line: &[u8], schema: &Schema) -> Option<Result<Self, Fault>> {
        let mut cells = line.strip_prefix(MAGIC.as_bytes())?.split(|&byte| byte == b'\t');
        let version = cells.next()?.trim_ascii();
        if version != VERSION.as_bytes() {
            let cause = format!(
                "this record is of version {}, and this sluicegate reads {VERSION}",
                quoted(version)
            );
            return Some(Err(Fault::Ambiguous(cause)));
        }
        Some(Ok(Self { columns: cells.skip(3).map(|name| schema.targets(name)).collect() }))
    }

    pub fn parse(&self, line: &[u8], row: &mut Row) -> Result<Counted, Cause> {
        self.try_parse(line, row).ok_or(Cause::NotRecordLine)
    }

    fn try_parse(&self, line: &[u8], row: &mut Row) -> Option<Counted> {
        let mut cells = line.split(|&byte| byte == b'\t');
        let (first, count) = (cells.next()?, whole(cells.next()?)?);
        if first == DROPPED.as_bytes() {
            return Some(Counted::Dropped(count));
        }
        let time = Timestamp(Micros::from_secs(whole(first)?).0);
        let cost = whole(cells.next()?)?;
        for targets in &self.columns {
            match cells.next()? {
                ABSENT => {}
                value => row.set_escaped(targets, value),
            }
        }
        let count =
            u32::try_from(count).ok().filter(|count| (1..=ROW_REQUESTS_MAX).contains(count))?;
        let fits = time.0 < MICROS_END && cost <= TOKENS_MAX && cells.next().is_none();
        fits.then_some(Counted::Requests { time, count, cost })
    }
}
