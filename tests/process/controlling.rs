//! Giving children input and signals, and what they cost in descriptors and threads.

use crate::support::*;
use ringloop::process::{Child, Command};
use ringloop::signal::unix::SignalKind;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

fn piped(script: &str) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn().unwrap()
}

fn is_gone(pid: u32) -> bool {
    !std::fs::exists(format!("/proc/{pid}")).unwrap()
}

fn reapers() -> usize {
    let name = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).unwrap_or_default();
    std::fs::read_dir("/proc/self/task").unwrap().flatten().map(name).filter(|name| name.contains("reaper")).count()
}

#[test]
fn communicate_feeds_a_child_that_answers_before_it_has_read_everything() {
    run(async {
        let input = pattern(1 << 20);
        let output = piped("head -c 200000 /dev/zero >&2; cat").communicate(&input).await.unwrap();
        assert!(output.status.success() && output.stdout == input && output.stderr.len() == 200_000);
        assert_eq!(piped("cat").communicate(b"").await.unwrap().stdout, b"");
    });
}

#[test]
fn input_that_a_child_does_not_read_is_no_failure() {
    run(async {
        let input = pattern(1 << 20);
        let output = piped("echo enough; exit 3").communicate(&input).await.unwrap();
        assert_eq!((output.status.code(), output.stdout), (Some(3), b"enough\n".to_vec()));

        let call = started(piped("exec sleep 1000").communicate(&input)).await;
        turns(3).await;
        drop(call);

        let unpiped = Command::new("true").spawn().unwrap();
        assert_eq!(kind(unpiped.communicate(b"lost").await), ErrorKind::InvalidInput);
    });
}

#[test]
fn signals_reach_a_running_child_and_no_process_after_it() {
    run(async {
        let mut child = piped("exec sleep 1000");
        assert_eq!(kind(child.send_signal(1000)), ErrorKind::InvalidInput);
        child.terminate().unwrap();
        assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGTERM));
        child.terminate().unwrap();

        let mut child = piped("exec sleep 1000");
        child.send_signal(SignalKind::user_defined1()).unwrap();
        assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGUSR1));
    });
}

#[test]
fn output_keeps_an_input_that_was_chosen_through_std() {
    run(async {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "data").unwrap();
        let mut prepared = std::process::Command::new("cat");
        prepared.stdin(File::open(&file).unwrap());
        assert_eq!(Command::from(prepared).output().await.unwrap().stdout, b"data");

        let mut command = Command::new("cat");
        command.as_std_mut().stdin(File::open(&file).unwrap());
        assert_eq!(command.output().await.unwrap().stdout, b"data");
    });
}

#[test]
fn waiting_works_with_no_descriptor_to_spare() {
    isolated(|| {
        run(async {
            let mut child = Command::new("sleep").arg("1000").spawn().unwrap();
            let id = rustix::process::Pid::from_raw(child.id().unwrap() as i32).unwrap();
            set_limit(libc::RLIMIT_NOFILE, 64);
            let _all: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
            let waiting = started(child.wait()).await;
            rustix::process::kill_process(id, rustix::process::Signal::TERM).unwrap();
            assert_eq!(waiting.await.unwrap().signal(), Some(libc::SIGTERM));
        });
    });
}

#[test]
fn dropped_children_take_no_descriptor_and_one_thread_until_they_are_reaped() {
    isolated(|| {
        run(async {
            let (shared, input) = std::io::pipe().unwrap();
            let before = open_descriptors();
            let mut ids = Vec::new();
            for _ in 0..8 {
                let mut child = Command::new("cat").stdin(shared.try_clone().unwrap()).spawn().unwrap();
                drop(started(child.wait()).await);
                ids.extend(child.id());
            }
            until(|| open_descriptors() == before && reapers() == 1).await;
            drop(input);
            until(|| ids.iter().all(|&id| is_gone(id)) && reapers() == 0).await;
        });
    });
}

#[test]
fn reaping_passes_over_a_child_whose_owner_has_yet_to_wait() {
    run(async {
        let mut owned = std::process::Command::new("sh").args(["-c", "exit 7"]).spawn().unwrap();
        until(|| std::fs::read_to_string(format!("/proc/{}/stat", owned.id())).unwrap().contains(") Z")).await;
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let (id, input) = (child.id().unwrap(), child.stdin.take());
        drop((child, input));
        until(|| is_gone(id)).await;
        assert_eq!(owned.wait().unwrap().code(), Some(7));
    });
}
