//! Renews the node's certificate before it expires.

use std::{io, sync::Arc, time::Duration};

use heddle_proto::{
    Timestamp, text,
    trust::{self, Certificate, pem},
    v1::{self, enrollment_client::EnrollmentClient},
};
use tokio::time::{sleep, timeout};

use crate::{
    threads::blocking,
    uplink::{IdentityFiles, Uplink},
};

/// The file may be replaced, and the clock set, while we wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const TIME_TO_ENROLL: Duration = Duration::from_secs(30);

/// Never returns. It also notices a certificate that somebody else has put in place.
pub async fn run(uplink: Arc<Uplink>) {
    let mut serial = None;
    loop {
        let Ok(mut present) =
            on_files(&uplink, |files| Certificate::load(&files.certificate)).await
        else {
            // The node's stream says what is wrong with it.
            sleep(LONGEST_PAUSE).await;
            continue;
        };
        let former = serial.take().unwrap_or_else(|| present.serial.clone());
        if present.renew_at() <= Timestamp::now() {
            match renew(&uplink, &present).await {
                Ok(new) => present = new,
                Err(error) => tracing::warn!(
                    "cannot renew this node's certificate, which is valid until {}: {}",
                    present.expires,
                    text::line(&error.to_string())
                ),
            }
        }
        if present.serial != former {
            tracing::info!("this node's new certificate is valid until {}", present.expires);
            uplink.recertified.send_replace(());
        }
        let between_tries = present.expires.since(present.issued) / 50;
        let pause = present.renew_at().since(Timestamp::now()).max(between_tries);
        serial = Some(present.serial);
        sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

/// The key stays, so that whichever certificate a crash leaves in place goes with it.
async fn renew(uplink: &Uplink, present: &Certificate) -> io::Result<Certificate> {
    let request_pem = on_files(uplink, |files| trust::request(&pem::read(&files.key)?)).await?;
    let request = v1::EnrollRequest { node: present.holder.subject().1.into(), request_pem };
    let enroll = async {
        let (_, channel) = uplink.dial_leader().await?;
        EnrollmentClient::new(channel).enroll(request).await
    };
    let issued = timeout(TIME_TO_ENROLL, enroll).await?;
    let issued = issued.map_err(|status| io::Error::other(status.message()))?.into_inner();
    on_files(uplink, move |files| files.install(&issued)).await
}

async fn on_files<T: Send + 'static>(
    uplink: &Uplink,
    work: impl FnOnce(IdentityFiles) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let files = uplink.identity.clone();
    blocking(|| work(files)).await?
}
