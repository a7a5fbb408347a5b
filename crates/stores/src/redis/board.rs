//! The nodes' posts and the control document.

use redis::{Cmd, FromRedisValue};

use super::Redis;
use super::link::Script;
use crate::backend::{Beat, Failure, News, POST_LIFE};
use crate::store::{Document, NodeId};

pub(super) static BEAT: Script = Script::new(include_str!("beat.lua"));
static SWAP: Script = Script::new(include_str!("swap.lua"));

/// Every heartbeat renews the document, so it goes only when its fleet has been gone for ten years.
const DOCUMENT_LIFE_MS: u64 = 3650 * 86_400_000;

impl Redis {
    pub(super) async fn post(&self, beat: Beat) -> Result<News, Failure> {
        let (slot, keys) = self.keys.board();
        let life_ms = if beat.post.is_some() { POST_LIFE.as_millis() as u64 } else { 0 };
        let post = beat.post.as_deref().unwrap_or_default();
        let write = |command: &mut Cmd| {
            command.arg(2).arg(&keys).arg(beat.node.0).arg(life_ms).arg(post);
            command.arg(beat.revision).arg(DOCUMENT_LIFE_MS).arg(u8::from(beat.is_brief));
        };
        let (posts, revision, text): (Vec<_>, u64, Option<String>) =
            self.ask(&BEAT, slot, write).await?;
        Ok(News {
            posts: posts.into_iter().map(|(node, post)| (NodeId(node), post)).collect(),
            document: text.map(|text| Document { revision, text: text.into() }),
        })
    }

    pub(super) async fn swap(&self, seen: u64, text: String) -> Result<bool, Failure> {
        let ((slot, [_, key]), next) = (self.keys.board(), Document::new(&text).revision);
        let write = |command: &mut Cmd| {
            command.arg(1).arg(&key).arg(seen).arg(next);
            command.arg(&text).arg(DOCUMENT_LIFE_MS);
        };
        self.ask(&SWAP, slot, write).await
    }

    async fn ask<T: FromRedisValue>(
        &self,
        script: &Script,
        slot: u16,
        write: impl Fn(&mut Cmd),
    ) -> Result<T, Failure> {
        let reply = self.client.run(script, slot, |command, _| write(command)).await;
        let (reply, _) = reply.map_err(|refusal| refusal.failure)?;
        T::from_redis_value(reply).map_err(|_| Failure::unknown(super::NOT_UNDERSTOOD))
    }
}
