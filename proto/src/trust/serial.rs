//! The number that names one certificate or token.

use std::{fmt, str::FromStr};

use crate::{ParseError, Timestamp, serde_as_text};

/// Lower-case hex without leading zeros. One of Heddle's own begins with the time of its making,
/// which tells a credential from before a revocation from one that came after.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Serial(String);

const RANDOM_BITS: u32 = 72;

impl Serial {
    pub fn new(now: Timestamp, random: u64) -> Self {
        Self(format!("{:x}", u128::from(now.0) << RANDOM_BITS | u128::from(random)))
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        Self::from_digits(&super::hex(bytes))
    }

    fn from_digits(digits: &str) -> Self {
        Self(format!("{:0>1}", digits.trim_start_matches('0').to_ascii_lowercase()))
    }

    /// `None` for one that is too long to be Heddle's own.
    pub fn number(&self) -> Option<u128> {
        u128::from_str_radix(&self.0, 16).ok()
    }

    /// When it was made, if Heddle made it.
    pub fn made(&self) -> Option<Timestamp> {
        self.number().map(|number| Timestamp((number >> RANDOM_BITS) as u64))
    }
}

impl FromStr for Serial {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let digits = text.replace(':', "");
        let is_hex =
            (1..=64).contains(&digits.len()) && digits.bytes().all(|b| b.is_ascii_hexdigit());
        let hint = "write its hexadecimal digits, with or without colons";
        is_hex
            .then(|| Self::from_digits(&digits))
            .ok_or_else(|| ParseError::new(text, "a serial", hint))
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Serial);

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_serial_keeps_its_time_however_it_is_written(now in 0..1u64 << 55, random: u64) {
            let serial = Serial::new(Timestamp(now), random);
            prop_assert_eq!(serial.made(), Some(Timestamp(now)));
            let bytes = serial.number().unwrap().to_be_bytes();
            prop_assert_eq!(&Serial::from_bytes(&bytes), &serial);
            prop_assert_eq!(bytes.map(|byte| format!("{byte:02X}")).join(":").parse(), Ok(serial));
        }
    }
}
