//! What an operator does with it: restarts, metrics and the log. systemd is played by the test.

use crate::*;
use command_fds::{CommandFdExt, FdMapping};
use ringloop::net::UnixDatagram;
use rustix::process::kill_process_group;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// Takes the service's notifications, and ends all its generations when dropped.
struct Systemd {
    notifications: UnixDatagram,
    folder: tempfile::TempDir,
    group: Option<Pid>,
}

impl Systemd {
    /// Starts the service by the link [`program`](Self::program), with a socket of the test's.
    async fn start() -> (Systemd, Child, String) {
        let folder = tempfile::tempdir().unwrap();
        let notify = folder.path().join("notify");
        let mut systemd = Systemd { notifications: UnixDatagram::bind(&notify).unwrap(), folder, group: None };
        systemd.deploy(PROGRAM);
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let wanted = socket.local_addr().unwrap().to_string();
        let mut command = command("sh");
        command.args(["-c", r#"LISTEN_PID=$$ exec "$0" --threads 2 127.0.0.1:0"#]).arg(systemd.program());
        command.env("LISTEN_FDS", "1").env("NOTIFY_SOCKET", notify).process_group(0);
        command.as_std_mut().fd_mappings(vec![FdMapping { parent_fd: socket.into(), child_fd: 3 }]).unwrap();
        let (child, addr) = start(&mut command).await;
        systemd.group = Pid::from_raw(child.id().unwrap() as i32);
        assert_eq!((&addr, Some(systemd.main_pid().await)), (&wanted, child.id()));
        (systemd, child, addr)
    }

    fn program(&self) -> PathBuf {
        self.folder.path().join("service")
    }

    fn deploy(&self, version: impl AsRef<Path>) {
        _ = fs::remove_file(self.program());
        symlink(version, self.program()).unwrap();
    }

    /// A shell writes it. A file that this process had open for writing could be busy in another test's child.
    async fn deploy_script(&self, script: &str) {
        let path = self.folder.path().join("script");
        let mut write = Command::new("sh");
        write.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0""#]).arg(&path).arg(script).status().await.unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        self.deploy(path);
    }

    /// Waits for the next process to say that it is ready.
    async fn main_pid(&self) -> u32 {
        let mut message = [0; 100];
        let len = self.notifications.recv(&mut message).await.unwrap();
        let message = str::from_utf8(&message[..len]).unwrap();
        message.strip_prefix("MAINPID=").and_then(|rest| rest.strip_suffix("\nREADY=1\n")).unwrap().parse().unwrap()
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        self.group.inspect(|&group| _ = kill_process_group(group, Signal::KILL));
    }
}

#[test]
fn twenty_restarts_under_load_lose_no_request() {
    run(async {
        let (systemd, mut first, addr) = Systemd::start().await;
        let wrk = |connection: &str| {
            let mut wrk = command("wrk");
            wrk.args(["-t1", "-c4", "-d120s", "--timeout=60s", "-H", connection, &format!("http://{addr}/quote")]);
            wrk.spawn().expect("wrk is not installed")
        };
        let (clients, mut pid) = ([wrk("Connection: keep-alive"), wrk("Connection: close")], first.id().unwrap());
        let mut log = String::new();
        for _ in 0..20 {
            signal(pid, Signal::HUP);
            let successor = ringloop::select! {
                successor = systemd.main_pid() => successor,
                log = log_until(&mut first, "ERROR") => panic!("{log}"),
            };
            assert_ne!(std::mem::replace(&mut pid, successor), successor);
            log += &log_until(&mut first, "status=200").await;
        }
        for client in &clients {
            client.send_signal(Signal::INT.as_raw()).unwrap();
        }
        // The log ends once every generation has exited.
        let stop = async {
            for client in clients {
                let report = String::from_utf8(client.wait_with_output().await.unwrap().stdout).unwrap();
                let has_failures = report.contains("Socket errors") || report.contains("Non-2xx");
                assert!(report.contains(" requests in ") && !has_failures, "{report}");
            }
            signal(pid, Signal::TERM);
        };
        ringloop::join!(stop, first.stderr.as_mut().unwrap().read_to_string(&mut log)).1.unwrap();
        assert!(first.wait().await.unwrap().success() && !log.contains("ERROR") && !log.contains("error:"));
    });
}

#[test]
fn it_goes_on_serving_if_its_successor_fails() {
    run(async {
        let (systemd, mut child, addr) = Systemd::start().await;
        let pid = child.id().unwrap();
        systemd.deploy("/nowhere");
        for why in ["cannot run", "exited before it was ready"] {
            signal(pid, Signal::HUP);
            assert!(log_until(&mut child, "goes on serving").await.contains(why));
            assert_eq!(systemd.main_pid().await, pid);
            assert!(curl(format!("http://{addr}/"), &[]).await.ends_with(" 200"));
            systemd.deploy_script("exit 1").await;
        }

        systemd.deploy(PROGRAM);
        signal(pid, Signal::HUP);
        assert_ne!(systemd.main_pid().await, pid);
        assert!(child.wait().await.unwrap().success());
        assert!(curl(format!("http://{addr}/"), &[]).await.ends_with(" 200"));
    });
}

#[test]
fn a_shutdown_during_a_restart_ends_the_successor_too() {
    run(async {
        let (systemd, mut child, _) = Systemd::start().await;
        systemd.deploy_script("echo starting slowly >&2; exec sleep 1000").await;
        signal(child.id().unwrap(), Signal::HUP);
        log_until(&mut child, "starting slowly").await;
        signal(child.id().unwrap(), Signal::TERM);
        // The output ends only when the successor has gone.
        assert!(child.wait_with_output().await.unwrap().status.success());
    });
}

#[test]
fn as_the_first_process_of_a_container_it_refuses_to_restart() {
    run(async {
        let container = || {
            let mut unshare = command("unshare");
            unshare.args(["--map-root-user", "--pid", "--kill-child"]);
            unshare
        };
        if !container().arg("true").status().await.is_ok_and(|status| status.success()) {
            _ = std::io::Write::write_all(&mut std::io::stderr(), b"SKIPPED: it needs a PID namespace\n");
            return;
        }
        // The helper is inside the container, where the service is process 1.
        let script = r#"exec 4<&0; (read -r _ <&4 && kill -HUP $$) & exec "$0" 127.0.0.1:0"#;
        let (mut child, addr) = start(container().args(["sh", "-c", script, PROGRAM]).stdin(Stdio::piped())).await;
        child.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
        assert!(log_until(&mut child, "goes on serving").await.contains("first process"));
        assert!(curl(format!("http://{addr}/"), &[]).await.ends_with(" 200"));
    });
}

#[test]
fn a_stuck_loop_is_in_the_log_and_the_metrics_and_holds_up_nobody() {
    run(async {
        let (mut child, addr) = start(&mut service(&["--threads", "2", "--allow-stalls"])).await;
        let mut culprit = TcpStream::connect(&addr).await.unwrap();
        culprit.write_all(b"GET /stall/60000 HTTP/1.1\r\nhost: here\r\n\r\n").await.unwrap();
        let log = log_until(&mut child, &culprit.local_addr().unwrap().to_string()).await;
        assert!(log.lines().last().unwrap().contains("WARN"), "{log}");

        let metrics = curl(format!("http://{addr}/metrics"), &["--max-time", "30"]).await;
        let busy_seconds = [0, 1].map(|index| {
            let name = format!("ringloop_busy_seconds_total{{loop=\"{index}\"}} ");
            metrics.lines().find_map(|line| line.strip_prefix(&name)?.parse::<f64>().ok()).expect(&metrics)
        });
        assert!(busy_seconds.iter().any(|&seconds| seconds >= 0.25), "{metrics}");
        assert!(metrics.contains("# TYPE ringloop_tasks gauge") && metrics.ends_with(" 200"), "{metrics}");
    });
}
