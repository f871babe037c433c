//! The kernel's table of mounts.

use std::{ffi::OsString, fs, io, os::unix::ffi::OsStringExt, path::PathBuf};

pub struct Mount {
    pub point: PathBuf,
    pub is_cgroup: bool,
}

/// The mounts of this process's namespace.
pub fn all() -> io::Result<Vec<Mount>> {
    Ok(fs::read("/proc/self/mounts")?.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// Whoever may mount chooses the bytes of a path, so they need not be text.
pub fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|&byte| byte == b' ').skip(1);
    let (mut pieces, kind) = (fields.next()?.split(|&byte| byte == b'\\'), fields.next()?);
    let mut point = pieces.next()?.to_vec();
    for piece in pieces {
        let (octal, rest) = piece.split_at_checked(3)?;
        point.push(u8::from_str_radix(str::from_utf8(octal).ok()?, 8).ok()?);
        point.extend(rest);
    }
    let is_cgroup = kind == b"cgroup" || kind == b"cgroup2";
    Some(Mount { point: OsString::from_vec(point).into(), is_cgroup })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_mount_point_keeps_every_byte(point in prop::collection::vec(1..=255u8, 1..60)) {
            let escape = |&byte: &u8| match byte {
                b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
                _ => vec![byte],
            };
            let escaped: Vec<u8> = point.iter().flat_map(escape).collect();
            let mount = parse(&[b"none ", &escaped[..], b" cgroup2 rw 0 0"].concat()).unwrap();
            prop_assert_eq!((mount.point.into_os_string().into_vec(), mount.is_cgroup), (point, true));
        }
    }
}
