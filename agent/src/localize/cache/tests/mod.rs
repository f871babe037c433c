//! The cache as a whole, on a real disk, with a web server on loopback.

mod keeping;
mod rig;
mod sharing;
mod site;
mod sources;
