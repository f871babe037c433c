//! `heddle audit acts`

use anyhow::Result;
use heddle_proto::{Timestamp, v1};
use serde_json::json;

use crate::{
    client::{Client, Server},
    console,
    link::{Link, refusal},
    report::Table,
};

/// List what administrators did, and which calls were refused (administrators)
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo heddle audit acts
  sudo heddle audit acts --limit 0 --json")]
pub struct Acts {
    /// Only the newest so many; 0 means all that are kept
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
    /// Print one object to a line
    #[arg(long)]
    json: bool,
}

impl Acts {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect_to_running(server).await?;
        let request = v1::ListActsRequest { limit: self.limit };
        let mut acts =
            client.call_on(Link::admin, async |admin| admin.list_acts(request).await).await?;
        let mut rows = Vec::new();
        while let Some(act) = acts.message().await.map_err(refusal)? {
            let v1::Act { at_micros, caller, origin, method, detail, refused, repeats } = act;
            let time = Timestamp(at_micros);
            if self.json {
                console::print_json(&json!({
                    "time": time, "caller": caller, "origin": origin, "method": method,
                    "detail": detail, "refused": refused, "repeats": repeats,
                }))?;
                continue;
            }
            let what = match (refused, repeats) {
                (false, _) => detail,
                (true, 0) => format!("REFUSED: {detail}"),
                (true, more) => format!("REFUSED, with {more} more: {detail}"),
            };
            rows.push([time.to_string(), caller, origin, method, what]);
        }
        if self.json {
            return Ok(());
        }
        console::print(Table::new(["TIME", "WHO", "FROM", "CALL", "WHAT"]).rows(rows))
    }
}
