//! The `[shuffle]` settings.

use std::net::SocketAddr;

use heddle_proto::{Bytes, Span, trust::Address};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Follows from the way to the scheduler if unset.
    pub listen: Option<SocketAddr>,
    /// Where other nodes are told to connect, if not there.
    pub advertise: Option<Address>,
    /// How long a node may fail to answer before its partitions are reported lost.
    pub patience: Span,
    /// The most that one application's partitions may take on this node.
    pub max_size: Bytes,
}

impl Default for Settings {
    fn default() -> Self {
        Self { listen: None, advertise: None, patience: Span::secs(10), max_size: Bytes::gib(256) }
    }
}

impl Settings {
    pub fn fault(&self) -> Option<(&'static str, &'static str)> {
        let is_port = matches!(self.advertise, None | Some(Address::Tcp { port: 1.., .. }));
        let rules = [
            (is_port, "shuffle.advertise", "must be HOST:PORT"),
            (self.patience >= Span::millis(100), "shuffle.patience", "must be at least 100ms"),
            (self.max_size > Bytes(0), "shuffle.max_size", "must be above 0"),
        ];
        rules.into_iter().find(|(holds, ..)| !holds).map(|(_, key, problem)| (key, problem))
    }
}
