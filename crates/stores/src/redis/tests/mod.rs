//! The backend against real servers, below the leases and the failure policy.

