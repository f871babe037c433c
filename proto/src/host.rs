//! How much a node can enforce.

use crate::serde_as_text;

/// From weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
#[strum(parse_err_ty = crate::ParseError, parse_err_fn = not_a_mode)]
pub enum Mode {
    /// No root: everything runs as the caller.
    Rootless,
    /// Root, without the cgroup v2 memory controller.
    Hybrid,
    /// Root, and cgroup v2 with its controllers.
    Full,
}

fn not_a_mode(text: &str) -> crate::ParseError {
    crate::ParseError::new(text, "a host mode", "write full, hybrid or rootless")
}

serde_as_text!(Mode);
