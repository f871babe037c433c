//! Renews the node's certificate before it expires.

use std::{io, sync::Arc, time::Duration};

use heddle_proto::{
    Timestamp, text,
    trust::{self, Certificate, pem},
    v1::{self, enrollment_client::EnrollmentClient},
};
use tokio::{
    sync::Notify,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::uplink::{IdentityFiles, Uplink};

/// The file may be replaced, and the clock set, while we wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const TIME_TO_ENROLL: Duration = Duration::from_secs(30);

/// Never returns. It tells `renewed` of each new certificate.
pub async fn run(uplink: Arc<Uplink>, renewed: Arc<Notify>) {
    loop {
        let pause = match on_files(&uplink, |files| Certificate::load(&files.certificate)).await {
            // The node's stream says what is wrong with it.
            Err(_) => LONGEST_PAUSE,
            Ok(present) if Timestamp::now() < present.renew_at() => {
                present.renew_at().since(Timestamp::now())
            }
            Ok(present) => {
                match renew(&uplink, &present).await {
                    Ok(expires) => {
                        tracing::info!("renewed this node's certificate until {expires}");
                        renewed.notify_one();
                    }
                    Err(error) => tracing::warn!(
                        "cannot renew this node's certificate, which is valid until {}: {}",
                        present.expires,
                        text::line(&error.to_string())
                    ),
                }
                present.expires.since(present.issued) / 50
            }
        };
        sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

/// The key stays, so that whichever certificate a crash leaves in place goes with it.
async fn renew(uplink: &Uplink, present: &Certificate) -> io::Result<Timestamp> {
    let request_pem = on_files(uplink, |files| trust::request(&pem::read(&files.key)?)).await?;
    let request = v1::EnrollRequest { node: present.holder.subject().1.into(), request_pem };
    let enroll = async {
        let (_, channel) = uplink.dial_leader().await?;
        EnrollmentClient::new(channel).enroll(request).await
    };
    let issued = timeout(TIME_TO_ENROLL, enroll).await?;
    let issued = issued.map_err(|status| io::Error::other(status.message()))?.into_inner();
    on_files(uplink, move |files| files.install(&issued)).await.map(|new| new.expires)
}

async fn on_files<T: Send + 'static>(
    uplink: &Uplink,
    work: impl FnOnce(IdentityFiles) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let files = uplink.identity.clone();
    spawn_blocking(|| work(files)).await?
}
