use crate::support::*;
use ringloop::process::Command;
use ringloop::time::timeout;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

fn is_gone(pid: u32) -> bool {
    !std::fs::exists(format!("/proc/{pid}")).unwrap()
}

#[test]
fn output_gathers_both_streams_however_much_each_has() {
    run(async {
        let script = "head -c 300000 /dev/zero >&2; printf %s \"$WORD $0 $(pwd)\"; cat; exit 3";
        let output = shell(script).arg("a; $(b)").env("WORD", "hi").current_dir("/").output().await.unwrap();
        assert_eq!(
            (output.status.code(), output.stdout.as_slice(), output.stderr.len()),
            (Some(3), &b"hi a; $(b) /"[..], 300_000)
        );
        assert!(shell("echo unseen").stdout(Stdio::null()).output().await.unwrap().stdout.is_empty());
        assert!(shell("cat").stdin(Stdio::piped()).status().await.unwrap().success());
        assert_eq!(kind(Command::new("/no/such/program").output().await), std::io::ErrorKind::NotFound);
        assert_eq!(kind(Command::new("sh").arg("a\0b").status().await), std::io::ErrorKind::InvalidInput);
    });
}

#[test]
fn bytes_flow_through_a_pipeline_of_children() {
    run(async {
        let mut first = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let link = Stdio::try_from(first.stdout.take().unwrap()).unwrap();
        let output = Command::new("cat").stdin(link).output();
        first.stdin.as_mut().unwrap().queue(&pattern(1 << 20)).unwrap();
        let (status, output) = ringloop::try_join!(first.wait(), output).unwrap();
        assert!(status.success() && output.stdout == pattern(1 << 20));
    });
}

#[test]
fn a_dropped_wait_loses_no_status() {
    run(async {
        let mut child = Command::new("sleep").arg("1000").spawn().unwrap();
        assert!(timeout(millis(5), child.wait()).await.is_err() && child.try_wait().unwrap().is_none());
        child.kill().await.unwrap();
        assert_eq!((child.wait().await.unwrap().signal(), child.id()), (Some(libc::SIGKILL), None));
        child.kill().await.unwrap();
    });
}

#[test]
fn no_child_is_left_a_zombie_whenever_it_is_dropped() {
    let start = |kills| {
        let mut child = Command::new("cat").stdin(Stdio::piped()).kill_on_drop(kills).spawn().unwrap();
        (child.id().unwrap(), child.stdin.take(), child)
    };
    run(async {
        for kills in [true, false] {
            let (pid, input, child) = start(kills);
            drop(child);
            let _input = input.filter(|_| kills);
            until(|| is_gone(pid)).await;
        }
    });
    let ((killed, _input, first), (spared, input, second)) = (start(true), start(false));
    run(async { ringloop::spawn(hold::<()>((first, second))).done() });
    assert!(is_gone(killed) && !is_gone(spared));
    drop(input);
    run(until(|| is_gone(spared)));
}

#[test]
fn a_child_inherits_no_descriptor_of_ours() {
    isolated(|| {
        let listing = |output: std::process::Output| String::from_utf8(output.stdout).unwrap();
        let before = listing(std::process::Command::new("ls").arg("/proc/self/fd").output().unwrap());
        run(async {
            let _sockets = (loopback_pair().await, ringloop::net::UdpSocket::bind("127.0.0.1:0").await.unwrap());
            let _others =
                (ringloop::io::pipe(), ringloop::fs::File::open("/dev/null").await, ringloop::net::UnixStream::pair());
            let mut other = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            let _input = other.stdin.take();
            let _waits = (started(other.wait()).await, started(ringloop::signal::ctrl_c()).await);
            assert_eq!(listing(Command::new("ls").arg("/proc/self/fd").output().await.unwrap()), before);
        });
    });
}

#[test]
fn a_commands_settings_reach_the_child() {
    run(async {
        let mut command = Command::new("/bin/sh");
        // BusyBox acts as the program that it is named.
        command.arg0("ash").args(["-c", "echo $0 $KEPT $CLEARED $REMOVED; cut -d' ' -f5 /proc/$$/stat; echo $$"]);
        command.env("CLEARED", "cleared").env_clear().envs([("KEPT", "kept"), ("REMOVED", "removed")]);
        command.env_remove("REMOVED").process_group(0);
        assert_eq!(command.as_std().get_program(), "/bin/sh");
        let output = String::from_utf8(command.output().await.unwrap().stdout).unwrap();
        assert!(matches!(output.lines().collect::<Vec<_>>()[..], ["ash kept", group, id] if group == id), "{output}");
    });
}
