//! Tells what a member of an archive has done wrong from what the disk has.

use std::{io, path::Path};

use rustix::io::Errno;

use crate::{error::shown, localize::error::Failure};

/// A failure that does not know yet which member it is about.
pub enum Fault {
    Whole(Failure),
    LeadsOut,
    DeeperThan(usize),
    Length { declared: u64, size: u64 },
    Os(io::Error),
}

impl Fault {
    pub fn at(self, path: &Path) -> Failure {
        let name = shown(path);
        match self {
            Self::Whole(failure) => failure,
            Self::LeadsOut => Failure::Escapes(name),
            Self::DeeperThan(limit) => {
                Failure::Refused(format!("'{name}' lies more than {limit} directories deep"))
            }
            Self::Length { declared, size } => {
                let found = if size > declared { "more".into() } else { size.to_string() };
                Failure::Malformed(format!(
                    "'{name}' should hold {declared} bytes, but holds {found}"
                ))
            }
            Self::Os(error) if is_the_members_own(&error) => {
                Failure::Refused(format!("cannot make its entry '{name}': {error}"))
            }
            Self::Os(error) => Failure::disk(error),
        }
    }
}

/// Errors that a member can bring upon itself on a sound disk.
fn is_the_members_own(error: &io::Error) -> bool {
    use Errno as E;
    let own = [E::NOENT, E::NOTDIR, E::ISDIR, E::LOOP, E::NAMETOOLONG, E::INVAL, E::PERM, E::MLINK];
    Errno::from_io_error(error).is_some_and(|errno| own.contains(&errno))
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Whole(failure)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Os(error)
    }
}

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Self {
        Self::Os(errno.into())
    }
}
