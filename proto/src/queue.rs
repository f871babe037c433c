//! Queues' paths: `root`, and below it `a`, `a.b` and so on.

pub fn depth(path: &str) -> usize {
    if path == "root" { 0 } else { path.split('.').count() }
}

pub fn is_within(path: &str, ancestor: &str) -> bool {
    let below = path.strip_prefix(ancestor);
    ancestor == "root" || below.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
