//! The machine that runs the tasks: its checkout, its cache, root and apt.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

/// What a plain `cargo install` leaves out, because it needs `protoc`.
pub const ALL_FEATURES: &str = "--features=heddle/etcd";
/// The programs that the end-to-end tests need.
pub const TESTED: [&str; 3] = ["heddle", "workload", "e2e"];

#[derive(Clone)]
pub struct Host {
    /// Starts in the checkout.
    pub sh: Shell,
    pub checkout: PathBuf,
    /// Cargo's target directory.
    pub target: PathBuf,
}

impl Host {
    pub fn new() -> Result<Self> {
        let sh = Shell::new()?;
        let checkout = sh.current_dir().join(sh.var("CARGO_MANIFEST_DIR")?).join("..");
        let checkout = checkout.canonicalize()?;
        let target = match sh.var_os("CARGO_TARGET_DIR") {
            Some(dir) => sh.current_dir().join(dir),
            None => checkout.join("target"),
        };
        sh.change_dir(&checkout);
        sh.set_var("CARGO_TARGET_DIR", &target);
        // The tools that make disk images need no root, but lie on root's PATH.
        sh.set_var("PATH", sh.var("PATH")? + ":/usr/sbin:/sbin");
        Ok(Self { sh, checkout, target })
    }

    /// Builds programs as they are shipped, with every feature, and returns their folder.
    pub fn build_complete(&self, programs: &[&str]) -> Result<PathBuf> {
        self.require_protoc()?;
        // Always the same packages, since another set would rebuild the dependencies.
        cmd!(self.sh, "cargo build --release --locked {ALL_FEATURES} -p heddle -p heddle-tests")
            .args(programs.iter().flat_map(|program| ["--bin", program]))
            .run()?;
        Ok(self.target.join("release"))
    }

    pub fn require_protoc(&self) -> Result<()> {
        self.require("protoc", &["protobuf-compiler"])
    }

    pub fn which(&self, program: &str) -> Option<PathBuf> {
        let path = self.sh.var_os("PATH")?;
        std::env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.is_file())
    }

    pub fn has(&self, program: &str) -> bool {
        self.which(program).is_some()
    }

    pub fn prepend_path(&self, dir: &Path) -> Result<()> {
        let path = self.sh.var_os("PATH").unwrap_or_default();
        let dirs = [dir.to_owned()].into_iter().chain(std::env::split_paths(&path));
        self.sh.set_var("PATH", std::env::join_paths(dirs)?);
        Ok(())
    }

    /// A command that runs as root, and keeps our `PATH` and `CI`.
    pub fn as_root(&self, program: impl AsRef<OsStr>) -> Result<Cmd<'_>> {
        if fs::metadata("/proc/self")?.uid() == 0 {
            return Ok(self.sh.cmd(program.as_ref()));
        }
        let program = program.as_ref();
        ensure!(self.has("sudo"), "{} must run as root, and there is no sudo", program.display());
        let path = self.sh.var("PATH")?;
        Ok(cmd!(self.sh, "sudo --preserve-env=CI env PATH={path} {program}"))
    }

    /// Installs the Debian packages, unless `program` is already on `PATH`.
    pub fn require(&self, program: &str, packages: &[&str]) -> Result<()> {
        if self.has(program) { Ok(()) } else { self.apt_install(packages) }
    }

    /// Installs those of the Debian packages that are missing.
    pub fn apt_install(&self, packages: &[&str]) -> Result<()> {
        let missing: Vec<_> = packages.iter().filter(|package| !self.installed(package)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        eprintln!("xtask: installing the Debian packages {missing:?}");
        self.apt_update()?;
        let install = ["install", "--yes", "-qq", "--no-install-recommends", "--no-remove"];
        Ok(self.as_root("apt-get")?.args(install).args(missing).run()?)
    }

    /// Unpacks Debian packages into `dir`, without installing them.
    pub fn apt_unpack(&self, dir: &Path, packages: &[&str]) -> Result<()> {
        self.apt_update()?;
        let downloads = self.sh.create_temp_dir()?;
        let _dir = self.sh.push_dir(downloads.path());
        cmd!(self.sh, "apt-get download -qq {packages...}").run()?;
        for deb in self.sh.read_dir(".")? {
            cmd!(self.sh, "dpkg --extract {deb} {dir}").quiet().run()?;
        }
        Ok(())
    }

    pub fn apt_update(&self) -> Result<()> {
        ensure!(self.has("apt-get"), "there is no apt-get: this task needs Debian 12");
        static IS_FRESH: AtomicBool = AtomicBool::new(false);
        if !IS_FRESH.load(Ordering::Relaxed) {
            self.as_root("apt-get")?.args(["update", "-qq"]).run()?;
            IS_FRESH.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn installed(&self, package: &str) -> bool {
        let format = "--showformat=${db:Status-Status}";
        let query = cmd!(self.sh, "dpkg-query --show {format} {package}").ignore_stderr();
        query.read().is_ok_and(|status| status == "installed")
    }

    /// The cache's folder `name`, which `fill` fills unless an earlier run completed it.
    pub fn cached(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let cache = match self.sh.var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()) {
            Some(dir) => PathBuf::from(dir),
            None => Path::new(&self.sh.var("HOME")?).join(".cache"),
        };
        let cache = self.sh.create_dir(cache.join("heddle"))?;
        // Checkouts share the cache.
        let lock = File::create(cache.join(format!("{name}.lock")))?;
        lock.lock()?;
        let dir = cache.join(name);
        let complete = dir.join(".complete");
        if !complete.exists() {
            eprintln!("xtask: installing {name} in {}", cache.display());
            self.sh.remove_path(&dir)?;
            self.sh.create_dir(&dir)?;
            fill(&dir).with_context(|| format!("cannot install {name}"))?;
            self.sh.write_file(complete, "")?;
        }
        Ok(dir)
    }
}

/// Names a cached thing after what it is made from.
pub fn digest(recipe: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// The second word of each of apt's lines whose first is `key`.
pub fn words_after<'a>(key: &str, text: &'a str) -> Vec<&'a str> {
    text.lines()
        .filter_map(|line| line.trim().strip_prefix(key)?.split_whitespace().next())
        .collect()
}
