//! The client and the server's half against each other, before a store that notes what it is asked.

mod client;
mod payloads;

use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use sluicegate_core::changelog::{LogCall, LogReply, MemoryLogs};
use sluicegate_core::membership::{Membership, NodeId};
use sluicegate_core::store::{Failure, StoreRequest, Verdicts};
use sluicegate_core::{Fit, Timestamp, Verdict};

use super::{Served, ServedStore};
use crate::{Backend, Sealing};

/// Passes requests on to its backend if it has one, and else admits them.
struct Host {
    backend: Option<Arc<dyn Backend>>,
    secret: Mutex<Vec<u8>>,
    requests: Mutex<Vec<StoreRequest>>,
    membership: Membership,
    logs: MemoryLogs,
}

impl Host {
    fn new(backend: Option<Arc<dyn Backend>>) -> Self {
        Self {
            backend,
            secret: Mutex::new((0..192).collect()),
            requests: Mutex::default(),
            membership: Membership::new(NodeId(1)),
            logs: MemoryLogs::default(),
        }
    }
}

impl ServedStore for Host {
    fn apply(&self, request: StoreRequest) -> Served<Result<Verdicts, Failure>> {
        self.requests.lock().push(request.clone());
        let Some(backend) = self.backend.clone() else {
            return Served::Ready(Ok(request.iter().map(|_| Verdict::of(Fit::NOW)).collect()));
        };
        let pass_on = async move {
            let answer = Mutex::new(None);
            backend.apply(&[request], &|_, result| *answer.lock() = Some(result)).await;
            answer.into_inner().unwrap()
        };
        Served::Later(pass_on.boxed())
    }

    fn swap_document(&self, seen: u64, text: String) -> Served<Result<bool, Failure>> {
        Served::Ready(Ok(self.membership.swap_document(seen, &text)))
    }

    fn call_logs(&self, call: LogCall) -> Served<Result<LogReply, Failure>> {
        Served::Ready(self.logs.answer(call, self.now()).map_err(Failure::uncharged))
    }

    fn membership(&self) -> &Membership {
        &self.membership
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn sealing(&self) -> Option<Sealing> {
        let own = || Some(Sealing::Memory(self.secret.lock().clone()));
        self.backend.as_ref().map_or_else(own, |backend| backend.sealing())
    }

    fn now(&self) -> Timestamp {
        Timestamp::EPOCH
    }
}
