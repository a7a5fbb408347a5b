//! Starting and stopping.

use std::sync::Arc;
use std::time::Duration;

use sluicegate::Limiter;

use crate::accept::Acceptor;
use crate::address::Address;
use crate::config::Config;
use crate::context::Context;
use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::net::{Drainer, Listener, Worker};

/// A running server. It has threads of its own, so it can be started with or without an async
/// runtime. Dropping it [shuts it down](Self::shutdown).
#[must_use = "dropping a server shuts it down"]
pub struct Server {
    addresses: Vec<(FrontEnd, Address)>,
    drainer: Drainer,
    drain_timeout: Duration,
    /// Stopped once the connections have drained.
    _threads: Vec<Worker>,
}

impl Server {
    /// Serves `limiter`. When this returns, every listener takes connections.
    pub fn start(limiter: Limiter, mut config: Config) -> Result<Self, Error> {
        config.validate()?;
        let Config { threads, max_connections, drain_timeout, .. } = config;
        let (wanted, tls) = (config.listeners.clone(), config.tls.take());
        let context = Arc::new(Context::new(limiter, config)?);

        let spawn = |name: String| Worker::spawn(name).map_err(Error::Threads);
        let mut threads: Vec<_> = (0..threads.get())
            .map(|n| spawn(format!("sluicegate-{n}")))
            .collect::<Result<_, _>>()?;
        // Accepting and background work have a thread apart, so that they never hold up a check.
        let control = spawn("sluicegate-ctl".into())?;
        let mut listeners = Vec::new();
        for (front_end, address) in wanted {
            let _runtime = control.handle().enter();
            let listener = Listener::bind(&address);
            let listener = listener.map_err(|cause| Error::Listen { front_end, address, cause })?;
            listeners.push((front_end, listener));
        }

        let drainer = Drainer::default();
        let acceptor =
            Arc::new(Acceptor::new(Arc::clone(&context), &threads, tls, max_connections));
        let mut addresses = Vec::new();
        for (front_end, listener) in listeners {
            addresses.push((front_end, listener.address().clone()));
            control.handle().spawn(Arc::clone(&acceptor).run(front_end, listener, drainer.watch()));
        }
        control.handle().spawn(async move { context.observer.run(&context.limiter).await });
        threads.push(control);
        Ok(Self { addresses, drainer, drain_timeout, _threads: threads })
    }

    /// Where each listener is bound, with the real port where 0 was asked for.
    pub fn addresses(&self) -> &[(FrontEnd, Address)] {
        &self.addresses
    }

    /// The first address on which `front_end` is served.
    pub fn address(&self, front_end: FrontEnd) -> Option<&Address> {
        self.addresses.iter().find(|(served, _)| *served == front_end).map(|(_, address)| address)
    }

    /// Stops listening, answers the requests already received, and closes every connection. It
    /// blocks until then, for at most [`Config::drain_timeout`]. The limiter stays usable.
    pub fn shutdown(self) {}
}

impl Drop for Server {
    fn drop(&mut self) {
        if !self.drainer.drain(self.drain_timeout) {
            tracing::warn!("closing the connections still busy after {:?}", self.drain_timeout);
        }
    }
}
