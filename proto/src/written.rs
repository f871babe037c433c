//! Values that a file of settings may hold as text or as a number.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{Error, IntoDeserializer, Visitor},
};

const EXPECTED: &str = "text in quotes, or a number";

pub enum Written<N> {
    Number(N),
    Text(String),
}

/// By hand, since every id and size is read through it: an untagged enum would buffer the value,
/// and format an error for each variant that it is not.
impl<'de, N: Deserialize<'de>> Deserialize<'de> for Written<N> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Reader(PhantomData))
    }
}

struct Reader<N>(PhantomData<N>);

fn number<'de, N: Deserialize<'de>, E: Error>(
    value: impl IntoDeserializer<'de, E>,
) -> Result<Written<N>, E> {
    let read = N::deserialize(value.into_deserializer());
    read.map(Written::Number).map_err(|_| E::custom(format_args!("expected {EXPECTED}")))
}

impl<'de, N: Deserialize<'de>> Visitor<'de> for Reader<N> {
    type Value = Written<N>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        number(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Self::Value, E> {
        number(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        number(value)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Written::Text(text.into()))
    }
}

/// Stores a type as the text of its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($($type:ty),+) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = match $crate::Written::<i64>::deserialize(from)? {
                    // Parsing it gives the message that says how to write one.
                    $crate::Written::Number(number) => number.to_string(),
                    $crate::Written::Text(text) => text,
                };
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}
pub(crate) use serde_as_text;
