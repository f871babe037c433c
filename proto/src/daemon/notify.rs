//! Tells systemd how a daemon stands. Without systemd, none of this does anything.

use std::{env, time::Duration};

use sd_notify::NotifyState;

use crate::text;

/// A daemon that is started by another program must not speak for that program's unit.
pub const VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"];

pub fn is_heard() -> bool {
    env::var_os(VARIABLES[0]).is_some()
}

/// How often to call [`alive`], if a watchdog is set.
pub fn pace() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|limit| (limit / 4).min(Duration::from_secs(5)))
}

/// It serves: for the first time, or after [`reloading`], whatever came of that.
pub fn ready() {
    send(&[NotifyState::Ready]);
}

pub fn reloading() {
    let now = NotifyState::monotonic_usec_now().into_iter();
    send(&now.chain([NotifyState::Reloading]).collect::<Vec<_>>());
}

pub fn stopping() {
    send(&[NotifyState::Stopping]);
}

/// Feeds the watchdog, and sets the line that `systemctl status` shows.
pub fn alive(status: &str) {
    send(&[NotifyState::Watchdog, NotifyState::Status(&text::line(status))]);
}

fn send(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
