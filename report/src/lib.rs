//! Words for people, made from records and statuses. Nothing here does I/O or reads a clock.

mod advice;
mod attempt;
pub mod dag;
mod ended;
mod evidence;
mod groups;
mod job;
mod live;
mod page;
mod results;
mod sentence;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod warm;
mod words;

pub use advice::{all as advice, unmet};
pub use attempt::{Attempt, is_final};
pub use ended::{closing, why};
pub use evidence::{cpu_time, lifetime, lineage, memory_kinds};
pub use groups::Groups;
pub use job::{JobSummary, hold_up, job_closing, progress, score};
pub use live::{health, live_container, localization, standing, status, stuck, weakness};
pub use page::Page;
pub use results::{fetched, missing_results, stored};
pub use sentence::{reason, sentence};
pub use summary::Summary;
pub use table::{Table, size_cell, size_object};
pub use timeline::moments;
pub use words::{clock, count, elapsed, lower_case};
