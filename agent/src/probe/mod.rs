//! The user-space side of the eBPF probes.

pub mod btf;
mod layout;
mod loader;
mod reader;
mod self_test;

pub use loader::Probes;
pub use reader::{Traces, Wakes};
