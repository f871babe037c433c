//! A connection to the web port, and its way through the guard.

use std::{convert::Infallible, net::IpAddr, sync::Arc};

use heddle_proto::{Timestamp, Viewer, trust::AUTHORIZATION};
use http::{HeaderValue, Request};
use tokio::{runtime::Handle, task::JoinSet};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use super::{
    Guard,
    identity::{Connection, Proof},
    limits::{Party, Seat},
};

const MAX_CONNECTIONS: u32 = 128;

pub struct Browser {
    guard: Guard,
    /// The scheduler's own thread, which every call must share.
    scheduler: Handle,
    connection: Arc<Connection>,
    uid: Option<u32>,
    _seat: Seat,
}

impl Browser {
    /// `None` if that address, or on loopback that uid, has too many connections.
    pub fn admit(guard: Guard, scheduler: Handle, from: IpAddr, uid: Option<u32>) -> Option<Self> {
        let party = Party::Browser(from, uid);
        let _seat = guard.access.seats.take(party.clone(), MAX_CONNECTIONS)?;
        let connection = Connection { party, proof: Proof::Nothing, has_shown_token: false.into() };
        Some(Self { guard, scheduler, connection: connection.into(), uid, _seat })
    }

    /// Trades a link's secret for a cookie's.
    pub fn sign_in(&self, link: &str) -> Option<String> {
        self.guard.access.visits.redeem(link, self.uid, Timestamp::now())
    }

    pub fn sign_out(&self, cookie: &str) {
        self.guard.access.visits.end(cookie);
    }

    pub fn viewer(self: Arc<Self>, token: Option<&str>, origin: String) -> Viewer {
        let bearer = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
        let channel = tower::service_fn(move |mut request: Request<Body>| {
            let (browser, bearer) = (self.clone(), bearer.clone());
            async move {
                let Some(bearer) = bearer else {
                    let advice = "you are not signed in: `heddle ui` gives a link, or a token";
                    return Ok::<_, Infallible>(Status::unauthenticated(advice).into_http());
                };
                request.headers_mut().insert(AUTHORIZATION, bearer);
                request.extensions_mut().insert(browser.connection.clone());
                // The call is dropped with the set, if the browser goes away.
                let mut call = JoinSet::new();
                call.spawn_on(browser.guard.clone().oneshot(request), &browser.scheduler);
                let stopping = || Ok(Status::unavailable("the scheduler is stopping").into_http());
                call.join_next().await.and_then(Result::ok).unwrap_or_else(stopping)
            }
        });
        Viewer::new(channel, origin)
    }
}
