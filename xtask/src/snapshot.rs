//! Has the tests write what they otherwise only compare: docs/compatibility.md.

use anyhow::Result;
use xshell::cmd;

use crate::host::{ALL_FEATURES, Host, TESTED};
use crate::tools;

pub fn run(host: &Host) -> Result<()> {
    tools::for_end_to_end(host)?;
    let e2e = host.build_complete(&TESTED)?.join("e2e");
    for test in ["samples::", "prometheus_scrapes_both_daemons"] {
        // With CI set, a test that is skipped fails.
        host.as_root("env")?.args(["HEDDLE_SNAPSHOT=1", "CI=true"]).arg(&e2e).arg(test).run()?;
    }
    host.as_root("chown")?.args(["-R", "--reference=compat", "compat/samples"]).run()?;
    let unit = cmd!(host.sh, "cargo test --locked --workspace {ALL_FEATURES} -- reference:: _kept");
    Ok(unit.env("HEDDLE_SNAPSHOT", "1").run()?)
}
