//! The sluicegate token server: RESP, HTTP, Envoy and Sentinel front ends over one limiter.
//!
//! `sluicegate serve` is this crate with flags. An application can start the same server on a
//! limiter of its own, whose checks then stay in process:
//!
//! ```
//! use sluicegate::{Limiter, Rules};
//! use sluicegate_server::{Config, FrontEnd, Server};
//!
//! let limiter = Limiter::new(Rules::parse("rules: [{name: orders, limit: 5000/s}]")?);
//! let config = Config::default().listen(FrontEnd::Resp, "127.0.0.1:0".parse()?);
//! let server = Server::start(limiter.clone(), config)?;
//! println!("other nodes use sluicegate://{}", server.address(FrontEnd::Resp).unwrap());
//!
//! assert!(limiter.check(&[("api", "preorder")]).is_allowed());
//! server.shutdown();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Modules depend on each other in one direction:
// server → accept → the front ends (http, resp, envoy, sentinel) → context → config
//   → access, observe → net, json, response → watched → error → address, front_end.
mod accept;
mod access;
mod address;
mod config;
mod context;
mod dashboard;
mod envoy;
mod error;
mod front_end;
#[cfg(fuzzing)]
pub mod fuzz;
mod http;
mod json;
mod net;
pub mod observe;
mod resp;
mod response;
mod sentinel;
mod server;
mod watched;

pub use access::{Token, TokenFile};
pub use address::{Address, InvalidAddress};
pub use config::{Config, Recorder};
pub use error::Error;
pub use front_end::FrontEnd;
pub use net::Tls;
pub use server::Server;
