//! The [logs](sluicegate_core::changelog): one hash of heads, and a hash for each generation.

use std::collections::BTreeMap;

use redis::Cmd;
use sluicegate_core::changelog::{
    DRAFT_LIFE, ENTRY_BYTES_MAX, LogCall, LogHead, LogReply, READ_BYTES_MAX, READ_ENTRIES_MAX,
};
use sluicegate_core::store::Failure;
use sluicegate_core::{Micros, Timestamp};

use super::Redis;
use super::heartbeat::DOCUMENT_LIFE_MS;
use super::keys::Keys;
use super::link::Script;

static LOGS: Script = Script::new(include_str!("logs.lua"));

/// Starts each stored head.
const HEAD_VERSION: u8 = 1;

impl Redis {
    pub(super) async fn answer_logs(&self, call: &LogCall) -> Result<LogReply, Failure> {
        let (slot, heads) = (Keys::fleet_slot(), self.keys.fleet_key("logs"));
        let entries = |name, generation| self.keys.fleet_key(&format!("log:{name}:{generation}"));
        match call {
            LogCall::Heads => {
                let write = |command: &mut Cmd| _ = command.arg(1).arg(&heads).arg("heads");
                let ((seconds, micros), heads): (_, BTreeMap<String, String>) =
                    self.client.ask(&LOGS, slot, write).await?;
                let heads = heads.into_iter().map(|(name, head)| Ok((name, read_head(&head)?)));
                let now = Timestamp(micros) + Micros::from_secs(seconds);
                Ok(LogReply::Heads { now, heads: heads.collect::<Result<_, _>>()? })
            }
            LogCall::Read { name, generation, from } => {
                let write = |command: &mut Cmd| {
                    command.arg(2).arg(&heads).arg(entries(name, generation)).arg("read");
                    command.arg(from).arg(READ_ENTRIES_MAX).arg(READ_BYTES_MAX);
                };
                self.client.ask(&LOGS, slot, write).await.map(LogReply::Entries)
            }
            LogCall::Draft { entry, .. } | LogCall::Commit { entry: Some(entry), .. }
                if entry.len() > ENTRY_BYTES_MAX =>
            {
                Err(Failure::uncharged("a log's entry is too long"))
            }
            LogCall::Draft { name, generation, at, entry } => {
                let write = |command: &mut Cmd| {
                    command
                        .arg(2)
                        .arg(&heads)
                        .arg(entries(name, generation))
                        .arg("draft")
                        .arg(name);
                    command
                        .arg(head_start(*generation))
                        .arg(at)
                        .arg(entry)
                        .arg(DRAFT_LIFE.0 / 1000);
                };
                self.client.ask(&LOGS, slot, write).await.map(LogReply::Written)
            }
            LogCall::Commit { head: Some(LogHead { length: 0, .. }), .. } => {
                Ok(LogReply::Written(false))
            }
            LogCall::Commit { name, seen, head, entry } => {
                let [old, new] = [seen, head].map(|head| head.as_ref().map(|it| &it.generation));
                let mut keys = vec![heads, entries(name, new.unwrap_or(&0))];
                keys.extend(old.filter(|_| old != new).map(|old| entries(name, old)));
                let before = head.map_or(0, |head| head.length - u64::from(entry.is_some()));
                let write = |command: &mut Cmd| {
                    command.arg(keys.len()).arg(&keys).arg("commit").arg(name);
                    command.arg(&[seen, head].map(|head| head.map(write_head).unwrap_or_default()));
                    command.arg(before).arg(DOCUMENT_LIFE_MS).arg(entry);
                };
                self.client.ask(&LOGS, slot, write).await.map(LogReply::Written)
            }
        }
    }
}

fn head_start(generation: u64) -> String {
    format!("[{HEAD_VERSION},{generation},")
}

/// A JSON array. The script compares heads as text, so the same head is always written alike.
fn write_head(LogHead { generation, length, checksum, begun_at, changed_at }: LogHead) -> String {
    format!("{}{length},{checksum},{},{}]", head_start(generation), begun_at.0, changed_at.0)
}

fn read_head(text: &str) -> Result<LogHead, Failure> {
    match serde_json::from_str(text) {
        Ok((HEAD_VERSION, generation, length, checksum, begun_at, changed_at)) => {
            Ok(LogHead { generation, length, checksum, begun_at, changed_at })
        }
        _ => {
            Err(Failure::uncharged("a log in Redis is damaged, or was written by a later version"))
        }
    }
}
