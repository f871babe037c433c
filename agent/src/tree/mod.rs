//! Walking and removing trees that a tenant made: by descriptor, and following no link.

mod remove;
mod selection;
mod walk;

pub use remove::remove_tree;
pub use selection::Selection;
pub use walk::{Tree, not_public};
