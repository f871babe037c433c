//! `heddle import`

use std::{
    env, fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use heddle_import::{File, Setting, Status};
use heddle_proto::text;
use serde_json::{Value, json};

use super::config::Reader;
use crate::console;

/// Turn YARN's and Tez's configuration into Heddle's
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle import yarn-site.xml capacity-scheduler.xml container-executor.cfg --output-dir heddle
  heddle import fair-scheduler.xml --output-dir heddle --json | jq '.settings[] | select(.status == \"unsupported\")'

Each file is known by its content. A later one overrides an earlier, and what is unset has YARN's
default. Every setting is listed as converted, not needed or unsupported.")]
pub struct Import {
    /// yarn-site.xml, capacity-scheduler.xml, fair-scheduler.xml, tez-site.xml, container-executor.cfg
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write. It is created if missing, and a file that is in the way is renamed
    #[arg(long, value_name = "DIR")]
    output_dir: PathBuf,
    /// Print one object, with `files`, `settings` and `warnings`
    #[arg(long)]
    json: bool,
}

struct Saved {
    path: PathBuf,
    /// Where the file that was there is now.
    old: Option<PathBuf>,
}

impl Import {
    pub fn execute(self) -> Result<()> {
        let import = heddle_import::import(&self.files, &|name| env::var(name).ok())?;
        check(&import.files)?;
        fs::create_dir_all(&self.output_dir)
            .with_context(|| format!("cannot make {}", self.output_dir.display()))?;
        let saved = import.files.iter().map(|(file, toml)| {
            let path = self.output_dir.join(file.name());
            save(&path, toml).with_context(|| format!("cannot write {}", path.display()))
        });
        let saved = saved.collect::<Result<Vec<_>>>()?;
        if self.json {
            let file = |Saved { path, old }: &Saved| json!({ "path": path.to_string_lossy(), "old": old.as_deref().map(Path::to_string_lossy) });
            return console::print_json(&json!({
                "files": saved.iter().map(file).collect::<Vec<_>>(),
                "settings": import.settings.iter().map(object).collect::<Vec<_>>(),
                "warnings": import.warnings,
            }));
        }
        let lines = report(&import, &saved).into_iter();
        console::print(lines.map(|line| text::line(&line) + "\n").collect::<String>())
    }
}

/// Puts the files through `heddle config check`, in a folder of their own.
fn check(files: &[(File, String)]) -> Result<()> {
    let drafts = tempfile::tempdir().context("cannot make a temporary folder")?;
    for (file, toml) in files {
        let draft = drafts.path().join(file.name());
        fs::write(&draft, toml).with_context(|| format!("cannot write {}", draft.display()))?;
        let reader = match file {
            File::Scheduler => Reader::Scheduler,
            File::Agent => Reader::Agent,
            File::Executor => Reader::Executor,
        };
        if let Err(fault) = reader.check(&draft) {
            let fault = format!("{fault:#}").replace(&*draft.to_string_lossy(), file.name());
            anyhow::bail!("nothing was written, since Heddle would refuse {fault}");
        }
    }
    Ok(())
}

fn save(path: &Path, toml: &str) -> Result<Saved> {
    let mut saved = Saved { path: path.into(), old: None };
    let is_same = |old: fs::Metadata| old.is_file() && old.len() == toml.len() as u64;
    if path.metadata().is_ok_and(is_same) && fs::read(path)? == toml.as_bytes() {
        return Ok(saved);
    }
    ensure!(!path.is_dir(), "it is a folder");
    let mut draft = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o644))
        .tempfile_in(path.parent().unwrap_or(path))?;
    draft.write_all(toml.as_bytes())?;
    if path.symlink_metadata().is_ok() {
        let mut names = (1..=1000).map(|number| path.with_added_extension(format!("old{number}")));
        let old = names.find(|name| name.symlink_metadata().is_err());
        let old = old.context("remove some of its old copies")?;
        fs::rename(path, &old)?;
        saved.old = Some(old);
    }
    draft.persist_noclobber(path)?;
    Ok(saved)
}

fn object(setting: &Setting) -> Value {
    json!({
        "name": setting.name,
        "value": setting.value,
        "file": setting.place.file.to_string_lossy(),
        "line": setting.place.line,
        "status": setting.status,
        "to": setting.to,
        "notes": setting.notes,
    })
}

/// What needs attention comes last, where it stays on the screen.
fn report(import: &heddle_import::Import, saved: &[Saved]) -> Vec<String> {
    let (mut lines, mut counts) = (Vec::new(), Vec::new());
    for (status, word) in [
        (Status::Converted, "converted"),
        (Status::NotNeeded, "not needed"),
        (Status::Unsupported, "unsupported"),
    ] {
        let settings: Vec<_> = import.settings.iter().filter(|it| it.status == status).collect();
        counts.push(format!("{} {word}", settings.len()));
        for setting in settings {
            let value = setting.value.as_ref().map(|it| text::shorten(it.trim(), 60));
            let value = value.map(|value| format!(" = {value}")).unwrap_or_default();
            lines.push(format!("{word:<11}  {}{value}  ({})", setting.name, setting.place));
            let details = targets(setting).into_iter().chain(setting.notes.iter().cloned());
            lines.extend(details.map(|detail| format!("{:15}{detail}", "")));
        }
    }
    lines.extend((!lines.is_empty()).then(String::new));
    lines.extend(import.warnings.iter().map(|warning| format!("Warning: {warning}.")));
    lines.push(format!("Settings: {}.", counts.join(", ")));
    lines.extend(saved.iter().map(|Saved { path, old }| match old {
        Some(old) => format!("Wrote {}. The old one is now {}.", path.display(), old.display()),
        None => format!("Wrote {}.", path.display()),
    }));
    lines.extend(saved.is_empty().then(|| "There was nothing to write.".into()));
    lines
}

fn targets(setting: &Setting) -> Option<String> {
    const SHOWN: usize = 3;
    let file = setting.to.first()?.file.name();
    let mut keys: Vec<_> = setting.to.iter().take(SHOWN).map(|to| to.key.clone()).collect();
    let more = setting.to.len() - keys.len();
    keys.extend((more > 0).then(|| format!("and {more} more")));
    Some(format!("to {file}: {}", keys.join(", ")))
}
