//! Runs the operator's health script.

use std::{io, path::Path, process::Stdio};

use heddle_proto::{Span, text};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::Command,
    time::timeout,
};

/// As much of a line as goes into a report.
const MAX_LINE: u64 = 500;

/// What it found wrong, if anything. A script that cannot tell has found something wrong.
pub async fn run(script: &Path, arguments: &[String], patience: Span) -> Option<String> {
    let finding = consult(script, arguments, patience).await;
    let finding = finding.unwrap_or_else(|error| Some(format!("cannot be run: {error}")))?;
    Some(format!("the health script {} {finding}", script.display()))
}

async fn consult(
    script: &Path,
    arguments: &[String],
    patience: Span,
) -> io::Result<Option<String>> {
    let mut child = Command::new(script)
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let ended = async { io::Result::Ok((first_error(output).await?, child.wait().await?)) };
    let Ok(ended) = timeout(patience.0, ended).await else {
        // It has not been reaped, so the group is still its own.
        if let Some(group) = child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            kill_process_group(group, Signal::KILL)?;
        }
        return Ok(Some(format!("did not finish within {patience}")));
    };
    Ok(match ended? {
        (Some(line), _) => Some(format!("says: {line}")),
        (None, status) => (!status.success()).then(|| format!("failed ({status})")),
    })
}

/// Reads to the end, in bounded memory.
async fn first_error(output: impl AsyncRead + Unpin) -> io::Result<Option<String>> {
    let (mut output, mut piece) = (BufReader::new(output), Vec::new());
    let (mut found, mut starts_line) = (None, true);
    while (&mut output).take(MAX_LINE).read_until(b'\n', &mut piece).await? > 0 {
        if starts_line && piece.starts_with(b"ERROR") {
            found.get_or_insert_with(|| text::line(String::from_utf8_lossy(&piece).trim_end()));
        }
        starts_line = piece.ends_with(b"\n");
        piece.clear();
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn sh(script: &str, patience: Span) -> Option<String> {
        run(Path::new("/bin/sh"), &["-c".into(), script.into()], patience).await
    }

    #[tokio::test]
    async fn only_a_script_that_ends_well_and_reports_no_error_is_healthy() {
        let ample = Span::secs(60);
        assert_eq!(sh("echo no ERROR; printf '%500sERROR' ''", ample).await, None);
        for (finding, ending) in [
            (sh("printf 'ok\\nERROR fan\\r\\nERROR 2\\n'", ample).await, "says: ERROR fan"),
            (sh("exit 3", ample).await, "failed (exit status: 3)"),
            (sh("sleep 60", Span::millis(50)).await, "did not finish within 50ms"),
            (run(Path::new("/no/such/script"), &[], ample).await, "(os error 2)"),
        ] {
            assert!(finding.as_ref().is_some_and(|it| it.ends_with(ending)), "{finding:?}");
        }
    }
}
