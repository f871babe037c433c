//! `heddle credential`

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::PathBuf};

use anyhow::{Context, Result, ensure};
use heddle_proto::{
    Span, Timestamp, UserName,
    trust::{self, pem},
    v1,
};
use serde_json::json;

use crate::{
    client::{Client, Server, Settings},
    console,
    flags::values,
    link::Link,
    report::{self, Page},
};

/// Make a folder with which a user reaches the cluster from any machine (administrators)
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo heddle credential alice
  sudo heddle credential ci --certificate --lifetime 90d --output-dir /srv/ci/heddle

The user copies it to ~/.config/heddle, or names it with --credential. Whoever reads it can act as
that user, until it expires or `heddle revoke` ends it.")]
pub struct Credential {
    /// The user, as the nodes know them
    user: UserName,
    /// Issue a certificate and key [default: a token]
    #[arg(long)]
    certificate: bool,
    /// How long it is valid [default: 30d]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = values::timeout)]
    lifetime: Option<Span>,
    /// The folder, which must be new or empty [default: heddle-USER]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Print one object
    #[arg(long)]
    json: bool,
}

impl Credential {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let user = self.user;
        let folder = self.output_dir.unwrap_or_else(|| format!("heddle-{user}").into());
        ensure!(
            !folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()),
            "{} is not empty: choose another folder with --output-dir",
            folder.display()
        );
        let key = self.certificate.then(trust::new_key).transpose()?;
        let request = v1::IssueCredentialRequest {
            user: user.to_string(),
            lifetime_micros: self.lifetime.map_or(0, Span::as_micros),
            request_pem: key.as_deref().map(trust::request).transpose()?.unwrap_or_default(),
        };
        let client = Client::connect_to_running(server).await?;
        let issued = client
            .call_on(Link::admin, async |admin| admin.issue_credential(request.clone()).await)
            .await?;

        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.with_context(|| format!("cannot make {}", folder.display()))?;
        let save = |name: &str, text: &str| {
            pem::write(&folder.join(name), text, 0o600).map(|()| Some(PathBuf::from(name)))
        };
        let mut settings = Settings {
            server: Some(issued.servers.join(",").parse()?),
            authority: save("authority.pem", &issued.authority_pem)?,
            ..Settings::default()
        };
        if let Some(key) = key {
            settings.certificate = save("certificate.pem", &issued.certificate_pem)?;
            settings.key = save("key.pem", &key)?;
        } else {
            settings.token_file = save("token", &(issued.token + "\n"))?;
        }
        save(Settings::FILE, &toml::to_string(&settings)?)?;

        let (serial, expires) = (issued.serial, Timestamp(issued.expires_micros));
        if self.json {
            let folder = folder.to_string_lossy();
            return console::print_json(
                &json!({"user": user, "folder": folder, "serial": serial, "expires": expires}),
            );
        }
        let (mut page, until) = (Page::default(), report::clock(expires));
        page.line(format_args!("{} acts as {user} until {until} UTC.", folder.display()));
        page.line("Hand it over privately, to be kept as ~/.config/heddle.");
        page.line(format_args!("To end it sooner: heddle revoke --serial {serial}"));
        console::print(page)
    }
}
