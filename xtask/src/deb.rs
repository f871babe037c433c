//! Lays out an installed Heddle, and packs it as a Debian package and as a tarball.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use xshell::{TempDir, cmd};

use crate::host::Host;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const TOOLS: [&str; 2] = ["binutils", "dpkg-dev"];
const SETTINGS: [&str; 4] = ["agent.toml", "client.toml", "executor.toml", "scheduler.toml"];
const UNITS: [&str; 4] = ["agent", "containers", "drain", "scheduler"];
const NEEDRESTART: &str = "etc/needrestart/conf.d/heddle.conf";
const DOCS: &str = "usr/share/doc/heddle";

#[derive(Args)]
pub struct Options {
    /// Pack the `heddle` in this folder instead of building one
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
}

/// Leaves both in `target/dist`, and fails if lintian finds an error.
pub fn run(host: &Host, options: &Options) -> Result<()> {
    match &options.programs {
        Some(programs) => distribute(host, programs),
        None => distribute(host, &host.build_complete(&["heddle"])?),
    }
}

pub fn distribute(host: &Host, programs: &Path) -> Result<()> {
    let dist = host.sh.create_dir(host.target.join("dist"))?;
    let tree = Tree::new(host, programs)?;
    let (tarball, deb) = (tree.tarball(&dist)?, tree.deb(&dist, VERSION)?);
    host.require("lintian", &["lintian"])?;
    cmd!(host.sh, "lintian --allow-root --fail-on error {deb}").run()?;
    println!("{}\n{}", deb.display(), tarball.display());
    Ok(())
}

/// The files as they lie below `/`.
pub struct Tree<'a> {
    host: &'a Host,
    root: PathBuf,
    work: TempDir,
}

impl<'a> Tree<'a> {
    pub fn new(host: &'a Host, programs: &Path) -> Result<Self> {
        host.apt_install(&TOOLS)?;
        let work = host.sh.create_temp_dir()?;
        let tree = Self { host, root: work.path().join("root"), work };
        let (sh, root) = (&host.sh, &tree.root);

        let heddle = sh.create_dir(root.join("usr/bin"))?.join("heddle");
        cmd!(sh, "strip -R .comment -o {heddle} {programs}/heddle").quiet().run()?;
        cmd!(sh, "{heddle} manual {root}/usr/share").quiet().run()?;
        cmd!(sh, "gzip -9nr {root}/usr/share/man").quiet().run()?;
        for name in SETTINGS {
            tree.copy(&format!("configs/{name}"), &format!("etc/heddle/{name}"))?;
        }
        for unit in UNITS.map(|unit| format!("heddle-{unit}.service")) {
            tree.copy(
                &format!("packaging/systemd/{unit}"),
                &format!("usr/lib/systemd/system/{unit}"),
            )?;
        }
        for name in ["monitoring/alerts.yml", "monitoring/dashboard.json"] {
            tree.copy(&format!("configs/{name}"), &format!("usr/share/heddle/{name}"))?;
        }
        tree.copy("packaging/systemd/sysusers.conf", "usr/lib/sysusers.d/heddle.conf")?;
        tree.copy("packaging/systemd/tmpfiles.conf", "usr/lib/tmpfiles.d/heddle.conf")?;
        tree.copy("packaging/debian/copyright", &format!("{DOCS}/copyright"))?;
        cmd!(sh, "cp -r README.md docs {root}/{DOCS}").quiet().run()?;
        Ok(tree)
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        let sh = &self.host.sh;
        Ok(sh.write_file(self.root.join(to), sh.read_binary_file(from)?)?)
    }

    /// Whatever the umask was.
    fn settle_modes(&self) -> Result<()> {
        Ok(cmd!(self.host.sh, "chmod -R u=rwX,go=rX").arg(&self.root).quiet().run()?)
    }

    /// It must come before any [`Tree::deb`], which adds to the tree.
    fn tarball(&self, dir: &Path) -> Result<PathBuf> {
        self.settle_modes()?;
        let file = dir.join(format!("heddle-{VERSION}-{}.tar.gz", std::env::consts::ARCH));
        let root = &self.root;
        cmd!(self.host.sh, "tar --owner=0 --group=0 -I 'gzip -1' -cf {file} -C {root} etc usr")
            .quiet()
            .run()?;
        Ok(file)
    }

    pub fn deb(&self, dir: &Path, version: &str) -> Result<PathBuf> {
        let (sh, root) = (&self.host.sh, &self.root);
        let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
        let usage = cmd!(sh, "du -sk --apparent-size {root}").read()?;
        let fields = [
            ("{version}", version),
            ("{architecture}", &architecture),
            ("{size}", usage.split('\t').next().context("du printed nothing")?),
            ("{libraries}", &self.libraries()?),
            ("{date}", &cmd!(sh, "date -R").read()?),
        ];
        let fill = |name: &str, to: &str| -> Result<()> {
            let text = sh.read_file(format!("packaging/debian/{name}"))?;
            let text = fields.iter().fold(text, |text, (field, value)| text.replace(field, value));
            Ok(sh.write_file(root.join(to), text)?)
        };
        fill("control", "DEBIAN/control")?;
        fill("changelog", &format!("{DOCS}/changelog"))?;
        cmd!(sh, "gzip -9nf {root}/{DOCS}/changelog").quiet().run()?;
        fill("needrestart.conf", NEEDRESTART)?;
        let conffiles = SETTINGS.map(|name| format!("/etc/heddle/{name}\n")).concat();
        let conffiles = format!("{conffiles}/{NEEDRESTART}\n");
        sh.write_file(root.join("DEBIAN/conffiles"), conffiles)?;
        for script in ["postinst", "prerm", "postrm"] {
            cmd!(sh, "install packaging/debian/{script} {root}/DEBIAN").quiet().run()?;
        }
        let sums = "cd \"$0\" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums";
        cmd!(sh, "sh -c {sums} {root}").quiet().run()?;
        self.settle_modes()?;

        let file = dir.join(format!("heddle_{version}_{architecture}.deb"));
        cmd!(sh, "dpkg-deb --root-owner-group -Zgzip -z1 --build {root} {file}").read()?;
        Ok(file)
    }

    /// The packages whose libraries the program needs.
    fn libraries(&self) -> Result<String> {
        let (sh, root) = (&self.host.sh, &self.root);
        // The tool works only in what looks like a source package.
        let _dir = sh.push_dir(self.work.path());
        sh.write_file("debian/control", "")?;
        let found = cmd!(sh, "dpkg-shlibdeps -O {root}/usr/bin/heddle").ignore_stderr().read()?;
        Ok(found.trim_start_matches("shlibs:Depends=").into())
    }
}
