//! A file system of the test's own, on a loop device. It needs root.

use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Disk {
    pub root: PathBuf,
}

fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command
}

fn output_of(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("{:?} cannot run: {error}", command.get_program()))?;
    let text = |bytes| String::from_utf8_lossy(bytes).lines().next().unwrap_or_default().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

impl Disk {
    /// Mounts it where only this thread, and those that it starts, can see it. The device goes with the mount.
    fn mount(folder: &Path, kind: &str, sector: usize) -> Result<Disk, String> {
        let (image, root) = (folder.join("image"), folder.join("root"));
        std::fs::File::create(&image)
            .and_then(|image| image.set_len(512 << 20))
            .and(std::fs::create_dir(&root))
            .unwrap();
        // SAFETY: the call takes no pointers.
        if unsafe { libc::unshare(libc::CLONE_NEWNS) } != 0 {
            return Err("mounting is not allowed".into());
        }
        output_of(tool("mount").args(["--make-rprivate", "/"]))?;
        let device =
            output_of(tool("losetup").args(["--find", "--show", &format!("--sector-size={sector}")]).arg(image))?;
        let blocks = (sector > 4096).then(|| format!("-bsize={sector}"));
        let mounted = output_of(tool(&format!("mkfs.{kind}")).args(blocks).args(["-q", &device]))
            .and_then(|_| output_of(tool("mount").arg(&device).arg(&root)));
        output_of(tool("losetup").args(["--detach", &device])).unwrap();
        mounted.map(|_| Disk { root })
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = output_of(tool("umount").arg("--lazy").arg(&self.root));
    }
}

/// Runs `test` in a process of its own, on a new file system of that kind, or says that it was skipped.
pub fn with_disk(kind: &str, sector: usize, test: impl FnOnce(&Disk)) {
    if !rustix::process::geteuid().is_root() {
        return crate::skipped("it needs root");
    }
    crate::support::isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        match Disk::mount(folder.path(), kind, sector) {
            Ok(disk) => test(&disk),
            Err(why) => crate::skipped(&format!("it needs {kind} on a loop device with sectors of {sector}: {why}")),
        }
    });
}
