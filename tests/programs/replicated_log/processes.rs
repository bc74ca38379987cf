//! The program, as a user would run it.

use crate::support::*;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::thread;

/// Each must be known before any replica starts. They are on loopback addresses that only this process uses.
fn free_addrs() -> [SocketAddr; 3] {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let ip = Ipv4Addr::new(127, 64 + high, middle, low);
    [(); 3].map(|()| TcpListener::bind((ip, 0)).unwrap()).map(|listener| listener.local_addr().unwrap())
}

fn start(number: usize, folder: &Path, addrs: [SocketAddr; 3]) -> Server {
    let folder = folder.join(number.to_string());
    std::fs::create_dir_all(&folder).unwrap();
    Server::start(
        example("replicated_log").arg(number.to_string()).arg(folder).args(addrs.map(|addr| addr.to_string())),
    )
}

/// The lines of the answer, up to an empty one if there may be many.
fn ask(server: &Server, line: &str) -> Vec<String> {
    let mut stream = server.connect();
    stream.write_all(line.as_bytes()).unwrap();
    let lines = BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    lines.take(if line.starts_with("read") { usize::MAX } else { 1 }).collect()
}

/// Returns which of `servers` took it, and the line that a read gives for it.
fn append(servers: &[Server], text: &str) -> (usize, String) {
    with_deadline(|| {
        loop {
            for (leader, server) in servers.iter().enumerate() {
                if let Some(index) = ask(server, &format!("append {text}\r\n"))[0].strip_prefix("ok ") {
                    return (leader, format!("{index} {text}"));
                }
            }
            thread::sleep(millis(50));
        }
    })
}

#[test]
fn three_processes_keep_every_entry_when_the_leader_is_killed_and_when_all_are() {
    let (folder, addrs) = (tempfile::tempdir().unwrap(), free_addrs());
    let mut servers = Vec::from([0, 1, 2].map(|number| start(number, folder.path(), addrs)));
    let (leader, first) = append(&servers, "first");
    drop(servers.remove(leader));
    let (_, second) = append(&servers, "second, with spaces");

    drop(servers);
    let servers = [0, 1, 2].map(|number| start(number, folder.path(), addrs));
    let expected = [first, second, append(&servers, "third").1];
    for server in &servers {
        with_deadline(|| {
            while ask(server, "read\n") != expected {
                thread::sleep(millis(50));
            }
        });
    }

    assert!(ask(&servers[0], "append a\tb\n")[0].contains("no tab"));
    assert!(ask(&servers[0], "raft nonsense\nhello\n")[0].contains("`append TEXT`"));
    assert!(servers.into_iter().all(|server| server.stop(libc::SIGTERM).0.success()));
}

#[test]
fn a_bad_command_line_gives_one_line_that_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("missing").display().to_string();
    let cases = [
        (["3", ".", "127.0.0.1:0"], "no replica 3"),
        (["0", ".", "nowhere"], "nowhere"),
        (["0", &missing, "127.0.0.1:0"], &missing),
    ];
    for (arguments, cause) in cases {
        let output = with_deadline(|| example("replicated_log").args(arguments).output().unwrap());
        let complaint = String::from_utf8(output.stderr).unwrap().replace(FALLBACK_NOTE, "");
        assert!(!output.status.success() && complaint.lines().count() == 1 && complaint.contains(cause), "{complaint}");
    }
}
