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
use crate::watched::Reload;

/// How often the token files and the certificate are looked at.
const RELOAD_INTERVAL: Duration = Duration::from_millis(250);

/// A running server. It has threads of its own, so it can be started with or without an async
/// runtime. Dropping it [shuts it down](Self::shutdown).
#[must_use = "dropping a server shuts it down"]
pub struct Server {
    addresses: Vec<(FrontEnd, Address)>,
    context: Arc<Context>,
    drainer: Drainer,
    drain_delay: Duration,
    drain_timeout: Duration,
    /// Stopped once the connections have drained.
    _threads: Vec<Worker>,
}

impl Server {
    /// Serves `limiter`. When this returns, every listener takes connections.
    pub fn start(limiter: Limiter, config: Config) -> Result<Self, Error> {
        config.validate()?;
        let Config {
            threads, max_connections, max_unread_bytes, drain_delay, drain_timeout, ..
        } = config;
        let wanted = config.listeners.clone();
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
        let acceptor = Arc::new(Acceptor::new(
            Arc::clone(&context),
            &threads,
            max_connections,
            max_unread_bytes,
        ));
        let mut addresses = Vec::new();
        for (front_end, listener) in listeners {
            addresses.push((front_end, listener.address().clone()));
            control.handle().spawn(Arc::clone(&acceptor).run(front_end, listener, drainer.watch()));
        }
        let http = addresses.iter().find(|(front_end, _)| *front_end == FrontEnd::Http);
        if let Some((_, address)) = http.or(addresses.first()) {
            context.limiter.metrics().set_address(address.to_string());
        }
        control.handle().spawn(run_background_work(Arc::clone(&context)));
        threads.push(control);
        Ok(Self { addresses, context, drainer, drain_delay, drain_timeout, _threads: threads })
    }

    /// Where each listener is bound, with the real port where 0 was asked for.
    pub fn addresses(&self) -> &[(FrontEnd, Address)] {
        &self.addresses
    }

    /// The first address on which `front_end` is served.
    pub fn address(&self, front_end: FrontEnd) -> Option<&Address> {
        self.addresses.iter().find(|(served, _)| *served == front_end).map(|(_, address)| address)
    }

    /// Reads the token files and the certificate again at once, without waiting for them to settle.
    /// A faulty file is logged, and its last good contents stay in force.
    pub fn reload(&self) {
        self.context.reload(Reload::Now);
    }

    /// Fails readiness probes for [`Config::drain_delay`]. Then it stops listening, answers the
    /// requests already received, and closes every connection, which takes at most
    /// [`Config::drain_timeout`]. It blocks until then. The limiter stays usable.
    pub fn shutdown(self) {}
}

async fn run_background_work(context: Arc<Context>) {
    let follow_files = async {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let context = Arc::clone(&context);
            let _ = tokio::task::spawn_blocking(move || context.reload(Reload::WhenSettled)).await;
        }
    };
    tokio::join!(context.observer.run(&context.limiter), follow_files);
}

impl Drop for Server {
    fn drop(&mut self) {
        self.context.announce_stop();
        std::thread::sleep(self.drain_delay);
        if !self.drainer.drain(self.drain_timeout) {
            tracing::warn!("closing the connections still busy after {:?}", self.drain_timeout);
        }
    }
}
