//! Lets serde store what is otherwise only sent.

use std::{ops::Deref, sync::Arc};

use prost::Message;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_bytes::ByteBuf;

/// A protobuf message that is cheap to clone, and is stored as its bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wire<M>(pub Arc<M>);

pub type Spec = Wire<heddle_proto::v1::ContainerSpec>;

impl<M> From<M> for Wire<M> {
    fn from(message: M) -> Self {
        Self(Arc::new(message))
    }
}

impl<M> Deref for Wire<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.0
    }
}

impl<M: Message> Serialize for Wire<M> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.encode_to_vec())
    }
}

impl<'de, M: Message + Default> Deserialize<'de> for Wire<M> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        M::decode(&ByteBuf::deserialize(from)?[..]).map(Self::from).map_err(D::Error::custom)
    }
}

/// Stores a sealed record as its line.
pub mod line {
    use heddle_proto::audit::Sealed;

    use super::*;

    pub fn serialize<S: Serializer>(sealed: &Arc<Sealed>, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&sealed.line)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Sealed>, D::Error> {
        Sealed::open(&String::deserialize(from)?).map(Arc::new).map_err(D::Error::custom)
    }
}
