//! Which schedulers there are.

use tokio::sync::watch;

use crate::Config;

/// Each goes by its [`Config::address`].
#[derive(Clone, Debug, Default)]
pub struct Roster {
    /// Empty while there is none.
    pub leader: String,
    pub standbys: Vec<String>,
}

impl Roster {
    pub fn alone(config: &Config) -> watch::Receiver<Self> {
        watch::channel(Self { leader: config.address(), standbys: Vec::new() }).1
    }
}
