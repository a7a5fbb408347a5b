//! Listing totals. Those of one bucket name are in a hash for each tag, and a page has some of each.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use redis::FromRedisValue;
use sluicegate_core::record::{Total, Totals, from_payload, to_payload};
use sluicegate_core::store::{BucketCharge, Failure, Verdicts};
use sluicegate_core::{Fit, Timestamp, Verdict};

use super::keys::Bucket;
use super::link::Script;
use super::script::read_stored;
use super::{NOT_UNDERSTOOD, Redis};
use crate::bucket::TAGS;

static SCAN: Script = Script::new(include_str!("totals.lua"));

/// Where the scan stands in the hash of each tag that has more.
type Cursor = BTreeMap<u8, u64>;

impl Redis {
    /// Carries out an [`Op::List`](sluicegate_core::Op::List).
    pub(super) async fn list_totals(&self, line: &BucketCharge) -> Result<Verdicts, Failure> {
        let is_cursor = |cursor: &Cursor| cursor.keys().all(|&tag| u16::from(tag) < TAGS);
        let cursor = match line.payload.as_deref().map(from_payload) {
            None => (0..TAGS as u8).map(|tag| (tag, 0)).collect(),
            Some(Some(cursor)) if is_cursor(&cursor) => cursor,
            Some(_) => return Ok([Verdict::of(Fit::Blocked)].into_iter().collect()),
        };
        let scans = cursor.into_iter().map(|(tag, at)| self.scan(Bucket::totals(line, tag), at));
        let (mut totals, mut next) = (Totals::default(), Cursor::new());
        for (tag, at, page) in try_join_all(scans).await? {
            totals.page.extend(page);
            next.extend((at != 0).then_some((tag, at)));
        }
        totals.next = (!next.is_empty()).then(|| to_payload(&next).to_vec());
        let mut verdicts: Verdicts = [Verdict::of(Fit::NOW)].into_iter().collect();
        verdicts.payload = Some(to_payload(&totals));
        Ok(verdicts)
    }

    async fn scan(&self, hash: Bucket, at: u64) -> Result<(u8, u64, Vec<Total>), Failure> {
        let mut name = String::new();
        self.keys.name(hash, &mut name);
        let write = |command: &mut redis::Cmd, _| _ = command.arg(1).arg(&name).arg(at);
        let reply = self.client.run(&SCAN, hash.slot(), write).await;
        let (reply, _) = reply.map_err(|refusal| refusal.failure)?;
        let read = <(u64, Vec<Vec<u8>>)>::from_redis_value(reply).ok().and_then(|(at, fields)| {
            let values = fields.iter().skip(1).step_by(2);
            Some((hash.tag, at, values.map(|value| total(value)).collect::<Option<_>>()?))
        });
        read.ok_or_else(|| Failure::uncharged(NOT_UNDERSTOOD))
    }
}

fn total(value: &[u8]) -> Option<Total> {
    read_stored(value, Timestamp::EPOCH)?.total_in(0, Timestamp::EPOCH).cloned()
}
