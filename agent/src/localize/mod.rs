//! Localization: a job's files are fetched once, kept whole, and shared as far as they may be.
//!
//! | Module | Job |
//! |---|---|
//! | `cache` | Takes requests, shares downloads, evicts and scrubs |
//! | `order` | Makes sense of one resource of one request |
//! | `ledger` | Knows the entries and who uses them, with no I/O |
//! | `store` | Keeps entries on disk, whole or not at all |
//! | `source` | Checks and reads files, URLs and uploads |
//! | `unpack` | Turns a stream into a read-only tree |
//! | `integrity` | Checks what arrives, and finds damage in what is kept |

mod cache;
pub mod config;
mod error;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod integrity;
mod ledger;
mod order;
mod pipe;
mod source;
mod store;
mod transfer;
mod unpack;

pub use cache::{Cache, Lease};
pub use config::Settings;
pub use order::Request;
