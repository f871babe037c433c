//! Heddle's explanations, for the terminal and the console alike.

pub mod dag;
