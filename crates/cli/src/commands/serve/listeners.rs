//! The flags that say where to listen, and how much to take on.

use std::num::NonZeroUsize;
use std::time::Duration;

use sluicegate_server::{Address, Config, FrontEnd, InvalidAddress};

use crate::machine;
use crate::values::duration;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Listeners (host:port, unix:/path or off; several with commas)")]
pub struct Flags {
    /// Checks, forward auth, the admin API, the dashboard, metrics and probes
    #[arg(long, env = "SLUICEGATE_HTTP", value_name = "ADDR", default_value = "127.0.0.1:7400", value_parser = addresses)]
    http: Addresses,
    /// Redis clients, and nodes whose store is sluicegate://
    #[arg(long, env = "SLUICEGATE_RESP", value_name = "ADDR", default_value = "127.0.0.1:7401", value_parser = addresses)]
    resp: Addresses,
    /// Envoy's rate limit service
    #[arg(long, env = "SLUICEGATE_GRPC", value_name = "ADDR", default_value = "off", value_parser = addresses)]
    grpc: Addresses,
    /// Sentinel's cluster protocol
    #[arg(long, env = "SLUICEGATE_SENTINEL", value_name = "ADDR", default_value = "off", value_parser = addresses)]
    sentinel: Addresses,
    /// Probes and metrics only, without a token
    #[arg(long, env = "SLUICEGATE_STATUS", value_name = "ADDR", default_value = "off", value_parser = addresses)]
    status: Addresses,

    /// The threads that serve connections [default: one for each core]
    #[arg(long, env = "SLUICEGATE_THREADS", value_name = "N", help_heading = "Limits")]
    threads: Option<NonZeroUsize>,
    /// The most connections open at once [default: 20000, or what the limit on open files allows]
    #[arg(long, env = "SLUICEGATE_MAX_CONNECTIONS", value_name = "N", help_heading = "Limits")]
    max_connections: Option<NonZeroUsize>,
    /// How long a client may take to finish a request, or leave replies unread [default: 30s]
    #[arg(long, env = "SLUICEGATE_CLIENT_TIMEOUT", value_name = "TIME", value_parser = duration, help_heading = "Limits")]
    client_timeout: Option<Duration>,
    /// How long after SIGTERM to go on serving while /readyz fails, for a load balancer to notice [default: 0s]
    #[arg(long, env = "SLUICEGATE_DRAIN_DELAY", value_name = "TIME", value_parser = duration, help_heading = "Limits")]
    drain_delay: Option<Duration>,
    /// How long SIGTERM waits for requests in flight [default: 10s]
    #[arg(long, env = "SLUICEGATE_DRAIN_TIMEOUT", value_name = "TIME", value_parser = duration, help_heading = "Limits")]
    drain_timeout: Option<Duration>,
}

#[derive(Clone)]
struct Addresses(Vec<Address>);

fn addresses(list: &str) -> Result<Addresses, InvalidAddress> {
    let wanted = list.split(',').map(str::trim).filter(|text| !text.eq_ignore_ascii_case("off"));
    wanted.map(str::parse).collect::<Result<_, _>>().map(Addresses)
}

impl Flags {
    pub fn apply(self, config: &mut Config) {
        for (front_end, Addresses(addresses)) in [
            (FrontEnd::Http, self.http),
            (FrontEnd::Resp, self.resp),
            (FrontEnd::Grpc, self.grpc),
            (FrontEnd::Sentinel, self.sentinel),
            (FrontEnd::Status, self.status),
        ] {
            config.listeners.extend(addresses.into_iter().map(|address| (front_end, address)));
        }
        let room = machine::claim_descriptors();
        config.max_connections =
            self.max_connections.map_or(config.max_connections.min(room), usize::from);
        config.threads = self.threads.unwrap_or(config.threads);
        config.client_timeout = self.client_timeout.unwrap_or(config.client_timeout);
        config.drain_delay = self.drain_delay.unwrap_or(config.drain_delay);
        config.drain_timeout = self.drain_timeout.unwrap_or(config.drain_timeout);
    }
}
