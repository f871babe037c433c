//! One machine in QEMU, from its first boot to its verdict.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use xshell::{Cmd, TempDir, cmd};

use super::disks::{ROOT_DEVICE, VERDICT};
use super::kernel::Kernel;
use crate::host::{Host, words_after};
use crate::tally::Tally;

const BOOT: &str = "rootwait rw console=ttyS0 panic=-1";
/// With random addresses, QEMU would translate a program anew each time that it is run.
const QUICK_EMULATION: &str = "norandmaps mitigations=off init_on_alloc=0";
/// A guest that prints this is killed at once, and booted again from what had reached its disks.
const CUT_POWER: &str = "heddle-vm-cut-power";
const QEMU: &str = "qemu-system-x86_64";
const TIME_LIMIT: Duration = Duration::from_secs(25 * 60);

pub struct Machine {
    qemu: Command,
    pub kernel: Kernel,
    /// Where the kernel's and systemd's messages go.
    console: PathBuf,
    _writes: TempDir,
}

enum LastWords {
    /// The script's last total, and whether it succeeded.
    Verdict(Tally, bool),
    CutPower,
    None,
}

impl Machine {
    /// The disks themselves never change. `settings` are added to the kernel's command line.
    pub fn new(host: &Host, kernel: Kernel, disks: &[PathBuf], settings: &str) -> Result<Self> {
        let logs = host.sh.create_dir(host.target.join("vm"))?;
        let console = logs.join(format!("console-{}.log", kernel.version()));
        host.sh.remove_path(&console)?;
        let mut qemu = qemu(host)?
            .args(["-nodefaults", "-display", "none", "-smp", "2", "-m", "2G"])
            .args(["-cpu", "Nehalem", "-accel", accelerator()])
            .args(["-chardev", &format!("file,id=console,append=on,path={}", console.display())])
            .args(["-serial", "chardev:console", "-serial", "stdio"])
            .args(["-append", &format!("root={ROOT_DEVICE} {BOOT} {QUICK_EMULATION} {settings}")])
            .arg("-kernel")
            .arg(kernel.image(host)?);
        let writes = host.sh.create_temp_dir()?;
        for (n, disk) in disks.iter().enumerate() {
            // QEMU keeps a layer's new blocks unlisted until the guest flushes, so killing it loses
            // them as a drive's cache would. Only the host's own syncs are skipped.
            let layer = writes.path().join(n.to_string());
            cmd!(host.sh, "qemu-img create -q -f qcow2 -F raw -b {disk} {layer}").quiet().run()?;
            let drive = format!("file={},id=d{n},if=none,cache=unsafe", layer.display());
            qemu =
                qemu.args(["-drive", &drive, "-device", &format!("nvme,drive=d{n},serial=d{n}")]);
        }
        Ok(Self { qemu: qemu.into(), kernel, console, _writes: writes })
    }

    /// A reboot, such as follows a panic, then ends the run.
    pub fn forbid_reboots(&mut self) {
        self.qemu.arg("-no-reboot");
    }

    /// Streams the script's output, and returns its last total and whether it succeeded.
    pub fn run(mut self) -> Result<(Tally, bool)> {
        let deadline = Instant::now() + TIME_LIMIT;
        let problem = loop {
            match self.boot(deadline)? {
                Some(LastWords::Verdict(tally, success)) => return Ok((tally, success)),
                Some(LastWords::CutPower) => {
                    println!("kernel {}: the power was cut", self.kernel.version());
                }
                Some(LastWords::None) => break "stopped without a verdict".to_owned(),
                None => break format!("gave no verdict in {} minutes", TIME_LIMIT.as_secs() / 60),
            }
        };
        bail!("the VM {problem}; its console is in {}", self.console.display())
    }

    /// `None` if the deadline came first.
    fn boot(&mut self, deadline: Instant) -> Result<Option<LastWords>> {
        let mut qemu = self.qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let serial = qemu.stdout.take().context("no pipe")?;
        let (sender, last_words) = mpsc::channel();
        let label = format!("{:4} | ", self.kernel.version());
        thread::spawn(move || sender.send(relay(&label, serial)));
        let last_words = last_words.recv_timeout(deadline - Instant::now());
        // Even after a verdict, since an unkillable process would stall a shutdown.
        qemu.kill()?;
        qemu.wait()?;
        Ok(last_words.ok())
    }
}

fn relay(label: &str, serial: impl Read) -> LastWords {
    let mut tally = Tally::default();
    for line in BufReader::new(serial).split(b'\n').map_while(Result::ok) {
        let text = String::from_utf8_lossy(&line);
        if text.contains(CUT_POWER) {
            return LastWords::CutPower;
        }
        if let Some((unfinished, code)) = text.split_once(VERDICT) {
            if !unfinished.is_empty() {
                println!("{label}{unfinished}");
            }
            return LastWords::Verdict(tally, code.trim() == "0");
        }
        tally = Tally::relay(label, &line).unwrap_or(tally);
    }
    LastWords::None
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
    host.require("qemu-img", &["qemu-utils"])?;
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
