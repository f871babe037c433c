//! The pages, one kind to a file.

pub mod application;
pub mod applications;
pub mod attempts;
pub mod audit;
pub mod cluster;
pub mod container;
pub mod logs;
pub mod nodes;
pub mod queues;
