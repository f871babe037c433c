//! One run of QEMU, and the Debian packages that it takes.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use xshell::{Cmd, cmd};

use super::disks::ROOT_DEVICE;
use super::{Kernel, VERDICT};
use crate::host::Host;
use crate::tally::Tally;

const BOOT: &str = "rootwait rw console=ttyS0 panic=-1";
/// With random addresses, QEMU would translate a program anew each time that it is run.
const QUICK_EMULATION: &str = "norandmaps mitigations=off init_on_alloc=0";
const QEMU: &str = "qemu-system-x86_64";
const TIME_LIMIT: Duration = Duration::from_secs(25 * 60);

pub struct Machine {
    qemu: Command,
    kernel: Kernel,
    /// Where the kernel's and systemd's messages go.
    console: PathBuf,
}

impl Machine {
    /// What the guest writes to its disks outlasts a reboot, but not QEMU.
    pub fn new(host: &Host, kernel: Kernel, disks: &[PathBuf], may_reboot: bool) -> Result<Self> {
        let logs = host.sh.create_dir(host.target.join("vm"))?;
        let console = logs.join(format!("console-{}.log", kernel.version()));
        let mut qemu = qemu(host)?
            .args(["-nodefaults", "-display", "none", "-smp", "2", "-m", "2G"])
            .args((!may_reboot).then_some("-no-reboot"))
            .args(["-cpu", "Nehalem", "-accel", accelerator()])
            .args(["-serial", &format!("file:{}", console.display()), "-serial", "stdio"])
            .args(["-append", &format!("root={ROOT_DEVICE} {BOOT} {QUICK_EMULATION}")])
            .arg("-kernel")
            .arg(vmlinuz(host, kernel)?);
        for (n, disk) in disks.iter().enumerate() {
            let drive = format!("file={},id=d{n},if=none,format=raw,snapshot=on", disk.display());
            qemu =
                qemu.args(["-drive", &drive, "-device", &format!("nvme,drive=d{n},serial=d{n}")]);
        }
        Ok(Self { qemu: qemu.into(), kernel, console })
    }

    /// Streams the script's output, and returns its last total and whether it succeeded.
    pub fn run(mut self) -> Result<(Tally, bool)> {
        let mut qemu = self.qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let serial = qemu.stdout.take().context("no pipe")?;
        let (sender, verdict) = mpsc::channel();
        let label = format!("{:4} | ", self.kernel.version());
        thread::spawn(move || sender.send(relay(&label, serial)));
        let verdict = verdict.recv_timeout(TIME_LIMIT);
        // Nothing in the guest is kept, and an unkillable process would stall a shutdown.
        qemu.kill()?;
        qemu.wait()?;
        let problem = match verdict {
            Ok(Some(verdict)) => return Ok(verdict),
            Ok(None) => "stopped without a verdict".to_owned(),
            Err(_) => format!("gave no verdict in {} minutes", TIME_LIMIT.as_secs() / 60),
        };
        Err(anyhow!("the VM {problem}; its console is in {}", self.console.display()))
    }
}

fn relay(label: &str, serial: impl Read) -> Option<(Tally, bool)> {
    let mut tally = Tally::default();
    for line in BufReader::new(serial).split(b'\n').map_while(Result::ok) {
        if let Some((unfinished, code)) = String::from_utf8_lossy(&line).split_once(VERDICT) {
            if !unfinished.is_empty() {
                println!("{label}{unfinished}");
            }
            return Some((tally, code.trim() == "0"));
        }
        tally = Tally::relay(label, &line).unwrap_or(tally);
    }
    None
}

fn accelerator() -> &'static str {
    // Some hosts offer a /dev/kvm that the processor cannot back.
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let capable = cpu.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
    let allowed = fs::File::options().write(true).open("/dev/kvm").is_ok();
    // With a thread for each CPU, QEMU 7.2 can run stale code while the kernel patches a
    // tracepoint, and the guest panics.
    if capable && allowed { "kvm" } else { "tcg,thread=single" }
}

pub fn qemu(host: &Host) -> Result<Cmd<'_>> {
    if host.has(QEMU) {
        return Ok(host.sh.cmd(QEMU));
    }
    // Unpacked, because installing it can force other QEMU packages off the machine.
    let dir = host.cached("qemu", |dir| {
        host.apt_update()?;
        let plan = cmd!(host.sh, "apt-get install -s --no-install-recommends qemu-system-x86");
        host.apt_unpack(dir, &words_after("Inst", &plan.read()?))
    })?;
    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|lib| dir.join(lib));
    Ok(cmd!(host.sh, "{dir}/usr/bin/{QEMU} -L {dir}/usr/share/qemu -L {dir}/usr/share/seabios")
        .env("LD_LIBRARY_PATH", std::env::join_paths(&libraries)?)
        .env("QEMU_MODULE_DIR", libraries[0].join("qemu")))
}

pub fn vmlinuz(host: &Host, kernel: Kernel) -> Result<PathBuf> {
    let dir = host.cached(&format!("linux-{}", kernel.version()), |dir| {
        host.apt_update()?;
        let depends = cmd!(host.sh, "apt-cache depends").arg(kernel.metapackage());
        host.apt_unpack(dir, &words_after("Depends:", &depends.env("LC_ALL", "C").read()?))?;
        // The guest loads no modules.
        Ok(host.sh.remove_path(dir.join("lib"))?)
    })?;
    let mut boot = host.sh.read_dir(dir.join("boot"))?.into_iter();
    boot.find(|file| file.to_string_lossy().contains("/boot/vmlinuz-")).context("no kernel image")
}

/// The second word of each line whose first is `key`.
fn words_after<'a>(key: &str, text: &'a str) -> Vec<&'a str> {
    text.lines()
        .filter_map(|line| line.trim().strip_prefix(key)?.split_whitespace().next())
        .collect()
}
