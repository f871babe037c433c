//! Flags that several commands take, and that a job file has as its keys.

mod confinement;
mod policy;
mod reuse;
pub mod values;
mod work;

pub use policy::Policy;
pub use reuse::Reuse;
pub use work::{Application, Shape, Work};
