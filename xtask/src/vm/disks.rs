//! The guest's disks: a cached Debian root, this run's payload, and an empty scratch disk.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use crate::host::{Host, digest};

/// Starts the guest's last line, which ends with the script's exit code.
pub const VERDICT: &str = "heddle-vm-exit-code=";
/// Disks are numbered in no fixed order, and without an initrd only a partition has a name.
pub const ROOT_DEVICE: &str = "PARTUUID=68656464-01";
const PARTITIONS: &str = "label: dos\nlabel-id: 0x68656464\nstart=1MiB\n";
const PACKAGES: &str = "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,passwd,procps,\
                        e2fsprogs,jq,libnss-extrausers,cron,at";
const UNIT: &str = include_str!("heddle-vm.service");

/// Makes the disks that belong to one run in `work`, and returns all three.
pub fn prepare(
    host: &Host,
    work: &Path,
    payload: &[PathBuf],
    script: &str,
) -> Result<[PathBuf; 3]> {
    host.require("mke2fs", &["e2fsprogs"])?;
    let sh = &host.sh;
    let files = sh.create_dir(work.join("files"))?;
    for file in payload {
        sh.copy_file(file, &files)?;
    }
    sh.write_file(files.join("script.sh"), script)?;
    // Through a pipe, so that no test takes the port for a terminal.
    let boot = format!(
        "stty -F /dev/ttyS1 raw 115200\n\
         {{ bash /opt/heddle/script.sh; echo {VERDICT}$?; }} 2>&1 | cat >/dev/ttyS1\n"
    );
    sh.write_file(files.join("boot.sh"), boot)?;
    cmd!(sh, "chmod -R a+rX {files}").quiet().run()?;

    let (payload, scratch) = (work.join("payload.img"), work.join("scratch.img"));
    cmd!(sh, "mke2fs -q -t ext4 -L payload -d {files} {payload} 1G").read()?;
    cmd!(sh, "mke2fs -q -t ext4 -L scratch {scratch} 512M").read()?;
    Ok([root(host)?, payload, scratch])
}

pub fn root(host: &Host) -> Result<PathBuf> {
    let dir = host.cached(&format!("vm-root-{}", digest((PARTITIONS, PACKAGES, UNIT))), |dir| {
        host.apt_install(&["mmdebstrap", "fdisk"])?;
        let tree = dir.join("tree");
        let made =
            bootstrap(host, dir, &tree).and_then(|()| pack(host, &tree, &dir.join("root.img")));
        host.as_root("rm")?.args(["-rf", "--one-file-system"]).arg(tree).run()?;
        made
    })?;
    Ok(dir.join("root.img"))
}

fn bootstrap(host: &Host, dir: &Path, tree: &Path) -> Result<()> {
    host.sh.write_file(dir.join("heddle-vm.service"), UNIT)?;
    let _dir = host.sh.push_dir(dir);
    let hooks = [
        "copy-in heddle-vm.service /etc/systemd/system",
        r#"systemctl --root="$1" enable heddle-vm.service"#,
        // With no udev, a login prompt waits for its device and stalls the boot.
        r#"systemctl --root="$1" mask serial-getty@ttyS0.service"#,
        r#"echo heddle-vm >"$1/etc/hostname""#,
        r#"echo 127.0.0.1 localhost heddle-vm >"$1/etc/hosts""#,
    ];
    let mmdebstrap =
        host.as_root("mmdebstrap")?.args(["--variant=essential", "--include", PACKAGES]);
    let hooks = hooks.map(|hook| format!("--customize-hook={hook}"));
    Ok(mmdebstrap.args(hooks).args(["--quiet", "bookworm"]).arg(tree).run()?)
}

fn pack(host: &Host, tree: &Path, image: &Path) -> Result<()> {
    File::create(image)?.set_len((5 << 30) + (1 << 20))?;
    cmd!(host.sh, "sfdisk --quiet {image}").stdin(PARTITIONS).run()?;
    let mke2fs = host.as_root("mke2fs")?.args(["-q", "-F", "-t", "ext4", "-E", "offset=1048576"]);
    Ok(mke2fs.arg("-d").args([tree, image]).arg("5G").run()?)
}
