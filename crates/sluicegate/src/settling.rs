//! Setting the final cost of a request that had an id.

use std::sync::{Arc, Weak};

use futures_channel::oneshot;
use futures_util::FutureExt;
use sluicegate_core::engine::{Begun, Settling};

use crate::node::Node;
use crate::{Pending, SettleError};

type Settled = Result<(), SettleError>;

/// A request's id, and the node to settle it on.
#[derive(Debug)]
pub(crate) struct RequestId {
    node: Weak<Node>,
    id: Box<[u8]>,
}

impl RequestId {
    pub(crate) fn new(node: &Arc<Node>, id: &[u8]) -> Self {
        Self { node: Arc::downgrade(node), id: id.into() }
    }

    pub(crate) fn settle(&self, cost: u64) -> Pending<Settled> {
        let (sender, mut receiver) = oneshot::channel();
        if let Some(node) = self.node.upgrade() {
            settle(&node, Settling::new(&self.id, cost), sender);
        } else {
            drop(sender);
        }
        match receiver.try_recv() {
            Ok(Some(settled)) => Pending::Ready(settled),
            _ => Pending::Later(
                receiver.map(|it| it.unwrap_or(Err(SettleError::StoreUnavailable))).boxed(),
            ),
        }
    }
}

/// Takes the steps of settling, each on the thread that hears the answer to the last. So it goes on even
/// if nobody waits.
fn settle(node: &Arc<Node>, mut settling: Settling, sender: oneshot::Sender<Settled>) {
    loop {
        let mut next = settling.clone();
        match node
            .engine
            .settle(&node.policy(), &settling, node.now(), |decided| next.handle(&decided))
        {
            Begun::Done(Some(settled)) => {
                _ = sender.send(settled);
                return;
            }
            Begun::Done(None) => settling = next,
            Begun::Waiting(waiting) => {
                let owner = Arc::clone(node);
                return node.engine.enqueue(*waiting, move |decided| {
                    match settling.handle(&decided) {
                        Some(settled) => _ = sender.send(settled),
                        None => settle(&owner, settling, sender),
                    }
                });
            }
        }
    }
}
