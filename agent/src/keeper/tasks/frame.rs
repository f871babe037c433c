//! The worker protocol's frames, as `docs/reference/workers.md` gives them.

use heddle_proto::{Bytes, text};

pub const MAX_BODY: usize = 4 << 20;
const MAX_VALUE: usize = 2 << 20;
const VERSION: &[u8] = b"1";

#[derive(Debug, PartialEq)]
pub enum Message {
    Ready,
    /// With how far it has come, if it says.
    Progress(Option<f64>),
    Done(Done),
}

#[derive(Debug, PartialEq)]
pub struct Done {
    pub ok: bool,
    pub value: Vec<u8>,
    pub cached: bool,
}

/// Each follows "its worker sent".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("garbage, or a frame of {0}, where the limit is 4 MiB")]
    Oversized(Bytes),
    #[error("garbage: a frame whose fields do not add up")]
    Malformed,
    #[error("garbage: a frame of the unknown kind '{0}'")]
    Unknown(String),
    #[error("version '{0}' of the protocol, but this node speaks version 1")]
    Version(String),
    #[error("a `done` whose `ok` is neither 1 nor 0")]
    Undecided,
    #[error("a value of {0}, where the limit is 2 MiB")]
    LargeValue(Bytes),
    #[error("`{0}` out of turn")]
    OutOfTurn(&'static str),
}

pub fn encode<'a>(kind: &str, pairs: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let mut frame = vec![0; 4];
    let mut add = |field: &[u8]| {
        frame.extend((field.len() as u32).to_be_bytes());
        frame.extend_from_slice(field);
    };
    add(kind.as_bytes());
    for (name, value) in pairs {
        add(name.as_bytes());
        add(value);
    }
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}

fn length(bytes: &[u8]) -> Option<(usize, &[u8])> {
    bytes.split_first_chunk().map(|(length, rest)| (u32::from_be_bytes(*length) as usize, rest))
}

fn field<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Fault> {
    let split = length(bytes).and_then(|(length, rest)| rest.split_at_checked(length));
    let (field, rest) = split.ok_or(Fault::Malformed)?;
    *bytes = rest;
    Ok(field)
}

/// It only guides speculation, so a bad one is not worth a task's life.
fn share(text: &[u8]) -> Option<f64> {
    let share: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    share.is_finite().then(|| share.clamp(0.0, 1.0))
}

/// Takes the first frame off `buffer`, if it is whole.
pub fn decode(buffer: &mut Vec<u8>) -> Result<Option<Message>, Fault> {
    let Some((size, rest)) = length(buffer) else { return Ok(None) };
    if size > MAX_BODY {
        return Err(Fault::Oversized(Bytes(size as u64)));
    }
    let Some(mut body) = rest.get(..size) else { return Ok(None) };
    let kind = field(&mut body)?;
    let [mut version, mut ok, mut value, mut cached, mut fraction] = [&[][..]; 5];
    while !body.is_empty() {
        match (field(&mut body)?, field(&mut body)?) {
            (b"version", given) => version = given,
            (b"ok", given) => ok = given,
            (b"value", given) => value = given,
            (b"cached", given) => cached = given,
            (b"fraction", given) => fraction = given,
            _ => {}
        }
    }
    let shown = |bytes| text::line(&text::shorten(&String::from_utf8_lossy(bytes), 40));
    let message = match kind {
        b"ready" if version == VERSION => Message::Ready,
        b"ready" => return Err(Fault::Version(shown(version))),
        b"progress" => Message::Progress(share(fraction)),
        b"done" if ok != b"0" && ok != b"1" => return Err(Fault::Undecided),
        b"done" if value.len() > MAX_VALUE => {
            return Err(Fault::LargeValue(Bytes(value.len() as u64)));
        }
        b"done" => {
            Message::Done(Done { ok: ok == b"1", value: value.to_vec(), cached: cached == b"1" })
        }
        kind => return Err(Fault::Unknown(shown(kind))),
    };
    buffer.drain(..4 + size);
    Ok(Some(message))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    fn done(ok: bool, value: &[u8]) -> Vec<u8> {
        encode("done", [("newer", value), ("ok", if ok { b"1" } else { b"0" }), ("value", value)])
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(6),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn frames_survive_being_cut_anywhere(
            sent in vec((any::<bool>(), vec(any::<u8>(), 0..40)), 1..5),
            piece in 1..30usize,
        ) {
            let stream: Vec<u8> = sent.iter().flat_map(|(ok, value)| done(*ok, value)).collect();
            let (mut buffer, mut heard) = (Vec::new(), Vec::new());
            for piece in stream.chunks(piece) {
                buffer.extend(piece);
                while let Some(Message::Done(done)) = decode(&mut buffer).unwrap() {
                    heard.push((done.ok, done.value));
                }
            }
            prop_assert_eq!((heard, buffer.len()), (sent, 0));
        }

        #[test]
        fn a_damaged_frame_is_taken_whole_or_left_alone(
            damage in vec((any::<Index>(), any::<u8>()), 1..4),
        ) {
            let mut buffer = done(true, b"some value");
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut buffer) = *byte);
            let (before, (claimed, _)) = (buffer.len(), length(&buffer).unwrap());
            let taken = if matches!(decode(&mut buffer), Ok(Some(_))) { 4 + claimed } else { 0 };
            prop_assert_eq!(buffer.len(), before - taken);
        }
    }

    #[test]
    fn a_fraction_is_from_zero_to_one_or_else_unknown() {
        let cases =
            [("0.25", Some(0.25)), ("1e-1", Some(0.1)), ("7", Some(1.0)), ("-1", Some(0.0))];
        for (text, share) in cases.into_iter().chain(["", "NaN", "half"].map(|it| (it, None))) {
            let mut frame = encode("progress", [("fraction", text.as_bytes())]);
            assert_eq!(decode(&mut frame), Ok(Some(Message::Progress(share))), "{text}");
        }
    }

    #[test]
    fn each_fault_is_named() {
        let fault = |mut bytes: Vec<u8>| decode(&mut bytes).unwrap_err();
        assert!(matches!(fault("hello\n".into()), Fault::Oversized(_)));
        assert_eq!(fault(vec![0, 0, 0, 1, 0]), Fault::Malformed);
        assert_eq!(fault(encode("ready", [("version", &b"2"[..])])), Fault::Version("2".into()));
        assert_eq!(fault(encode("done", [])), Fault::Undecided);
        assert_eq!(fault(encode("task", [])), Fault::Unknown("task".into()));
        let value = vec![0; MAX_VALUE + 1];
        let large = encode("done", [("ok", &b"1"[..]), ("value", &value)]);
        assert!(matches!(fault(large), Fault::LargeValue(_)));
    }
}
