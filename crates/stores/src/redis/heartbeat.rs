//! The nodes' reports and the control document.

use redis::Cmd;
use sluicegate_core::membership::{Document, NodeId};
use sluicegate_core::store::Failure;

use super::Redis;
use super::link::Script;
use crate::reports;

pub(super) static HEARTBEAT: Script = Script::new(include_str!("heartbeat.lua"));
static SWAP: Script = Script::new(include_str!("swap.lua"));

/// Every heartbeat renews the document, so it goes only when its fleet has been gone for ten years.
pub(super) const DOCUMENT_LIFE_MS: u64 = 3650 * 86_400_000;
const REPORT_LIFE_MS: u64 = 1200;

impl Redis {
    pub(super) async fn report(&self, report: Option<Vec<u8>>) -> Result<(), Failure> {
        let keys = ["posts", "document"].map(|name| self.keys.fleet_key(name));
        let life_ms = if report.is_some() { REPORT_LIFE_MS } else { 0 };
        let (node, seen) = (self.membership.node(), self.membership.document().revision);
        let is_brief = !self.membership.follows(reports::COUNTS_TOPIC);
        let write = |command: &mut Cmd| {
            command
                .arg(2)
                .arg(&keys)
                .arg(node.0)
                .arg(life_ms)
                .arg(report.as_deref().unwrap_or_default());
            command.arg(seen).arg(DOCUMENT_LIFE_MS).arg(u8::from(is_brief));
        };
        let (stored, revision, text): (Vec<(u64, Vec<u8>)>, u64, Option<String>) =
            self.ask(&HEARTBEAT, write).await?;
        if let Some(text) = text {
            self.membership.replace_document(seen, Document { revision, text: text.into() });
        }
        reports::receive(
            &self.membership,
            stored.iter().map(|(node, bytes)| (NodeId(*node), &bytes[..])),
        );
        Ok(())
    }

    pub(super) async fn swap(&self, seen: u64, text: &str) -> Result<bool, Failure> {
        let (key, next) = (self.keys.fleet_key("document"), Document::new(text).revision);
        let write = |command: &mut Cmd| {
            command.arg(1).arg(&key).arg(seen).arg(next).arg(text).arg(DOCUMENT_LIFE_MS);
        };
        self.ask(&SWAP, write).await
    }
}
