//! `heddle ui`

use anyhow::Result;
use heddle_proto::{Timestamp, text, v1};
use serde_json::json;

use crate::{
    client::{Client, Server},
    cluster::Need,
    console, report,
};

/// Print a link that signs you in to the web console
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle ui
  xdg-open \"$(heddle ui)\"
  curl -H \"Authorization: Bearer $(heddle ui --token)\" \"$URL/ws/v1/cluster/apps\"

The link works once, within five minutes. Whoever opens it has your rights for twelve hours, or
until they sign out or the scheduler restarts.")]
pub struct Ui {
    /// Print a token for scripts, which lasts as long and works on the web port alone
    #[arg(long)]
    token: bool,
    /// Print one object
    #[arg(long)]
    json: bool,
}

impl Ui {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let request = v1::SignInRequest { token: self.token };
        let v1::SignInResponse { url, secret, expires_micros } =
            client.call(async |stub| stub.sign_in(request).await).await?;
        let expires = Timestamp(expires_micros);
        // A browser sends a fragment to no server, so it reaches no log.
        let (kind, given) = if self.token {
            ("token", secret)
        } else {
            ("link", format!("{url}/sign-in#{secret}"))
        };
        if self.json {
            return console::print_json(&json!({ "url": url, kind: given, "expires": expires }));
        }
        if console::is_watched() {
            let until = report::clock(expires);
            console::note(format_args!("this {kind} acts as you at {url}: use it by {until} UTC"));
        }
        console::print(format_args!("{}\n", text::line(&given)))
    }
}
