//! The backend against real servers, below the leases and the failure policy.

mod backend;
mod heartbeat;
mod logs;
mod memory;
mod sharding;
