//! What a later agent needs to know to carry on with a container's logs.

use std::{collections::BTreeMap, fs, io, path::Path};

use heddle_proto::{Timestamp, UserName};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::parts::Shipped;
use crate::cbor;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    version: u32,
    pub user: UserName,
    pub ended: Option<Timestamp>,
    /// How often, since it ended, some of its logs were refused or could not be read.
    pub refusals: u8,
    /// What the scheduler has confirmed, by the log's name.
    pub shipped: BTreeMap<ByteBuf, Shipped>,
}

impl Ledger {
    pub fn new(user: UserName) -> Self {
        Self { version: VERSION, user, ended: None, refusals: 0, shipped: BTreeMap::new() }
    }

    pub fn load(path: &Path) -> Option<Self> {
        let ledger: Self = cbor::decode(&fs::read(path).ok()?).ok()?;
        (ledger.version == VERSION).then_some(ledger)
    }

    /// It is not synced: after a power cut, the container's journal or expiry stands in for it.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let (bytes, draft) = (cbor::encode(self)?, path.with_extension("draft"));
        let saved = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path));
        saved.inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}
