//! Who has signed in to the web port. A restart forgets them all.
//!
//! A visit has the rights of the call that asked for it, judged afresh each time, and ends with
//! the credential that this call showed.

use std::{
    collections::HashMap,
    sync::{Mutex, OnceLock},
    time::Duration,
};

use heddle_proto::{Timestamp, UserName, trust::Holder, v1};
use sha2::{Digest, Sha256};
use tonic::Status;

use super::{Caller, Result, identity::Voucher};
use crate::{
    authority::{Credential, new_serial, random},
    sync::lock,
};

const LINK_LIFETIME: Duration = Duration::from_secs(5 * 60);
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// One more ends that user's oldest.
const MAX_PER_USER: usize = 64;
const MAX_VISITS: usize = 100_000;
const PREFIX: &str = "web-";

/// How a secret may be used.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Once, to be traded for a cookie.
    Link,
    /// A browser sends a cookie to every port of a host, where another user may be listening. So on
    /// loopback it counts only from the uid that it was given to.
    Cookie {
        uid: Option<u32>,
    },
    Token,
}

#[derive(Clone)]
pub(super) struct Visit {
    pub user: UserName,
    pub voucher: Voucher,
    /// What revoking the user ends.
    pub own: Credential,
    pub shown: Option<Credential>,
    form: Form,
}

#[derive(Default)]
pub struct Visits {
    /// Set if there is a web port.
    pub url: OnceLock<String>,
    by_hash: Mutex<HashMap<[u8; 32], Visit>>,
}

/// A hash, so that a look-up's time tells nothing of a secret.
fn key(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

impl Visit {
    fn ends(&self) -> Timestamp {
        match self.form {
            Form::Link => self.own.expires.min(self.own.issued + LINK_LIFETIME),
            Form::Cookie { .. } | Form::Token => self.own.expires,
        }
    }
}

impl Visits {
    pub fn begin(&self, caller: &Caller, token: bool) -> Result<v1::SignInResponse> {
        let absent = "this scheduler has no web port: set `listen` under [web], and restart it";
        let url = self.url.get().ok_or(Status::failed_precondition(absent))?.clone();
        let (user, now) = (caller.name.clone(), Timestamp::now());
        let voucher = caller.voucher.ok_or(Status::permission_denied("only users sign in"))?;
        let shown = caller.credential.clone();
        let expires = shown.iter().map(|it| it.expires).fold(now + LIFETIME, Timestamp::min);
        let holder = Some(Holder::User(user.clone()));
        let own = Credential { holder, serial: new_serial(now), issued: now, expires };
        let form = if token { Form::Token } else { Form::Link };
        let (secret, ends) = self.keep(Visit { user, voucher, own, shown, form }, now)?;
        Ok(v1::SignInResponse { url, secret, expires_micros: ends.0 })
    }

    fn keep(&self, visit: Visit, now: Timestamp) -> Result<(String, Timestamp)> {
        let mut all = lock(&self.by_hash);
        all.retain(|_, other| now < other.ends());
        let theirs = all.iter().filter(|(_, other)| other.user == visit.user);
        let theirs: Vec<_> = theirs.map(|(key, other)| (other.own.issued, *key)).collect();
        if let Some((_, oldest)) = theirs.iter().min().filter(|_| theirs.len() >= MAX_PER_USER) {
            all.remove(oldest);
        }
        if all.len() >= MAX_VISITS {
            return Err(Status::resource_exhausted("too many are signed in: try again later"));
        }
        let [high, low] = [random(), random()].map(u128::from_ne_bytes);
        let (secret, ends) = (format!("{PREFIX}{high:032x}{low:032x}"), visit.ends());
        all.insert(key(&secret), visit);
        Ok((secret, ends))
    }

    /// Trades a link's secret for a cookie's.
    pub fn redeem(&self, link: &str, uid: Option<u32>, now: Timestamp) -> Option<String> {
        let visit = {
            let mut all = lock(&self.by_hash);
            all.get(&key(link)).filter(|it| it.form == Form::Link && now < it.ends())?;
            all.remove(&key(link))?
        };
        Some(self.keep(Visit { form: Form::Cookie { uid }, ..visit }, now).ok()?.0)
    }

    pub fn end(&self, secret: &str) {
        lock(&self.by_hash).remove(&key(secret));
    }

    /// `None` if `secret` is of another kind. Whether the visit has lapsed is for the authority.
    pub(super) fn find(&self, secret: &str, uid: Option<u32>) -> Option<Result<Visit>> {
        secret.starts_with(PREFIX).then(|| {
            let found = lock(&self.by_hash).get(&key(secret)).cloned();
            found
                .filter(|visit| [Form::Token, Form::Cookie { uid }].contains(&visit.form))
                .ok_or_else(|| Status::unauthenticated("this sign-in has ended: run `heddle ui`"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(visits: &Visits, user: &str, now: Timestamp) -> String {
        let (serial, expires) = (new_serial(now), now + LIFETIME);
        let own = Credential { holder: None, serial, issued: now, expires };
        let (user, voucher) = (user.parse().unwrap(), Voucher::Gateway);
        visits.keep(Visit { user, voucher, own, shown: None, form: Form::Link }, now).unwrap().0
    }

    #[test]
    fn a_link_works_once_and_its_cookie_for_one_uid() {
        let (visits, now) = (Visits::default(), Timestamp(1));
        let admits = |secret: &str, uid| visits.find(secret, uid).unwrap().is_ok();
        let link = link(&visits, "ada", now);
        assert!(!admits(&link, Some(7)));
        assert_eq!(visits.redeem(&link, Some(7), now + LINK_LIFETIME), None);
        let cookie = visits.redeem(&link, Some(7), now).unwrap();
        assert_eq!(visits.redeem(&link, Some(7), now), None);
        assert_eq!(visits.redeem(&cookie, Some(8), now), None);
        assert!(admits(&cookie, Some(7)) && !admits(&cookie, Some(8)) && !admits(&cookie, None));
        visits.end(&cookie);
        assert!(!admits(&cookie, Some(7)));
    }

    #[test]
    fn a_user_pushes_out_only_their_own() {
        let visits = Visits::default();
        let [bobs, adas] = ["bob", "ada"].map(|user| link(&visits, user, Timestamp(0)));
        (1..=MAX_PER_USER as u64).for_each(|at| drop(link(&visits, "ada", Timestamp(at))));
        assert!(visits.redeem(&adas, None, Timestamp(99)).is_none());
        assert!(visits.redeem(&bobs, None, Timestamp(99)).is_some());
    }
}
