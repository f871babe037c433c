//! Checks what arrives against what was asked for, and what is kept against what arrived.

mod arrival;
mod digest;
mod hash;

pub use arrival::{Checked, Pins, Version};
pub use digest::{Content, Digest, Stamp, Survey};
pub use hash::{Hash, Hasher};
