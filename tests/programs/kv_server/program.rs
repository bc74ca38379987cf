//! The program, as its users run it.

use super::RELEASE_0_1;
use super::node::array;
use crate::support::*;
use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

fn command(path: &Path, threads: usize) -> Command {
    let mut command = example("kv_server");
    command.args(["127.0.0.1:0", "--threads", &threads.to_string(), "--data"]).arg(path);
    command
}

fn start(path: &Path, threads: usize) -> Server {
    Server::start(&mut command(path, threads))
}

/// A server for which every write past `limit` bytes of any file fails, as on a full disk.
fn start_without_room(path: &Path, limit: u64) -> Server {
    let limit_files = move || {
        set_limit(libc::RLIMIT_FSIZE, limit);
        // SAFETY: no pointers.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        Ok(())
    };
    let mut command = command(path, 2);
    // SAFETY: the closure only makes system calls.
    Server::start(unsafe { command.pre_exec(limit_files) })
}

fn ask(server: &Server, requests: impl AsRef<[u8]>) -> String {
    let (client, requests) = (server.connect(), requests.as_ref());
    thread::scope(|scope| {
        scope.spawn(|| (&client).write_all(requests).and(client.shutdown(Shutdown::Write)));
        std::io::read_to_string(&client).unwrap().replace("\r\n", "|")
    })
}

fn refusal(path: &Path) -> String {
    let (before, output) = (fs::read(path).unwrap(), with_deadline(|| command(path, 2).output().unwrap()));
    assert!(!output.status.success() && fs::read(path).unwrap() == before);
    String::from_utf8(output.stderr).unwrap()
}

/// The file's commands were `set a 1`, `incr a`, `SET gone x`, `SeT quoted "x"`, `set padded +007`, `INCR padded`, a
/// `SET` of a binary key to a value that looks like a record, a `set` of the empty key, a `del` of 17,000 keys that
/// ends with `gone`, and `set last end`.
fn assert_holds_release_0_1(server: &Server) {
    let reads = "get a\nget gone\nget quoted\nget padded\nget \"bin\\x00\\xff\"\nget ''\nget last\n";
    assert_eq!(ask(server, reads), "$1|2|$-1|$3|\"x\"|$1|8|$22||*2|$3|del|$1|a||$0||$3|end|");
}

#[test]
fn a_file_of_release_0_1_is_upgraded_whole_and_keeps_its_link_and_permissions() {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("data"), folder.path().join("link"));
    fs::write(&path, [RELEASE_0_1, b"*3\r\n$3\r\nset\r\n$1\r\na"].concat()).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&path, &link).unwrap();
    for threads in [3, 1] {
        let server = start(&link, threads);
        assert_holds_release_0_1(&server);
        assert!(refusal(&path).contains("another server"));
    }
    assert!(fs::read(&path).unwrap().starts_with(b"kv_server 2\n") && link.is_symlink());
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o640);
    assert_eq!(fs::read(path.with_extension("torn")).unwrap(), b"*3\r\n$3\r\nset\r\n$1\r\na");
}

#[test]
fn a_kept_file_of_version_2_opens() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    fs::write(&path, include_bytes!("version-2.data")).unwrap();
    assert_eq!(ask(&start(&path, 2), "get a\nget b\nget c\n"), "$2|42|$-1|$11|hello world|");
}

#[test]
fn a_full_disk_stops_neither_a_restart_nor_a_later_upgrade_and_no_failed_write_is_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    fs::write(&path, RELEASE_0_1).unwrap();
    for complaint in ["cannot upgrade", "dropped an unfinished write"] {
        fs::File::options().append(true).open(&path).unwrap().write_all(&[0; 9]).unwrap();
        let server = start_without_room(&path, 0);
        assert_holds_release_0_1(&server);
        assert_eq!(ask(&server, "set a lost\n"), "");
        // Signal 0 only waits for it to end by itself.
        let (status, complaints) = server.stop(0);
        assert_eq!(status.code(), Some(1));
        assert!(complaints.contains(complaint) && complaints.contains("cannot write the data file"), "{complaints}");
        assert_holds_release_0_1(&start(&path, 1));
    }
}

#[test]
fn a_file_that_cannot_be_upgraded_yet_still_takes_writes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    fs::write(&path, RELEASE_0_1).and(fs::create_dir(path.with_extension("draft"))).unwrap();
    assert_eq!(ask(&start(&path, 2), "incr n\n"), ":1|");
    assert!(fs::read(&path).unwrap().starts_with(RELEASE_0_1));
    fs::remove_dir(path.with_extension("draft")).unwrap();
    assert_eq!(ask(&start(&path, 2), "incr n\n"), ":2|");
}

#[test]
fn a_long_del_is_replayed_and_damage_to_the_only_write_is_refused_even_after_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    assert_eq!(ask(&start(&path, 1), format!("set a 1\nset b 2\ndel {}a\n", "x ".repeat(17_000))), "+OK|+OK|:1|");
    let stored = fs::read(&path).unwrap();
    let digit = stored.windows(3).position(|bytes| bytes == b"\n$1").unwrap() + 2;
    fs::write(&path, [&stored[..digit], b"9", &stored[digit + 1..]].concat()).unwrap();
    assert!(refusal(&path).contains("damaged at byte 24"));
    fs::write(&path, stored).unwrap();
    assert_eq!(ask(&start(&path, 2), "get a\nget b\n"), "$-1|$1|2|");
}

#[test]
fn clients_on_many_loops_get_their_replies_in_order_while_the_file_is_compacted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    let (server, value) = (start(&path, 3), pattern(20_000));
    thread::scope(|scope| {
        for client in 0..4 {
            let (mut stream, value) = (BufReader::new(server.connect()), &value);
            scope.spawn(move || {
                for round in 1..=30 {
                    let counts: String = (1..=8).map(|key| format!("incrby {client}:{key} {key}\n")).collect();
                    stream.get_mut().write_all(&[counts.into(), array(&[b"SET", b"big", value])].concat()).unwrap();
                    let replies: Vec<_> = (&mut stream).lines().take(9).map(Result::unwrap).collect();
                    let expected = (1..=8).map(|key| format!(":{}", round * key)).chain(["+OK".into()]);
                    assert_eq!(replies, expected.collect::<Vec<_>>());
                }
            });
        }
    });
    // Over 2 MiB were written, and a file of 1 MiB is due.
    run(until(|| path.metadata().unwrap().len() < 1 << 20));
    server.stop(libc::SIGKILL);
    assert_eq!(ask(&start(&path, 2), "get 0:1\nget 3:8\ndel 1:1 1:2 1:3 1:4 none big\n"), "$2|30|$3|240|:5|");
}

#[test]
fn commands_as_people_and_their_libraries_send_them() {
    let server = Server::start(example("kv_server").args(["127.0.0.1:0", "--threads", "2"]));
    assert_eq!(
        ask(&server, "set a \"hello world\"\r\nget a\nINCRBY n -5\nquit\ndel a\n"),
        "+OK|$11|hello world|:-5|+OK|"
    );
    let replies = ask(&server, "multi\ndel a\nexec\nMULTI\ndel a\ndiscard\nset p HTTP/1.1\n");
    assert!(
        replies.matches("-ERR MULTI").count() == 4 && replies.contains("|-EXECABORT") && replies.ends_with("|+OK|+OK|")
    );
    for start in ["POST / HTTP/1.1", "GET / HTTP/1.0", "PUT /x HTTP/1.1", "post", "host:localhost"] {
        assert_eq!(ask(&server, format!("{start}\r\nContent-Length: 7\r\n\r\ndel a\r\n")), "");
    }
    assert_eq!(ask(&server, "get a\n"), "$11|hello world|");
    assert!(server.stop(libc::SIGTERM).0.success());
}

/// Each reply is Redis 7.0's, but for the words after "Protocol error".
#[test]
fn numbers_are_refused_as_redis_refuses_them() {
    let server = Server::start(example("kv_server").arg("127.0.0.1:0"));
    let no_integer = "-ERR value is not an integer or out of range|";
    for text in
        ["+5", "+0", "007", "00", "-0", "-07", "--1", "-", "", " 1", "1 ", "1.0", "1e3", "0x1", "9223372036854775808"]
    {
        let replies =
            ask(&server, format!("set n '{text}'\nincr n\nincrby n 1\nincrby new '{text}'\nget n\nget new\n"));
        assert_eq!(replies, format!("+OK|{}${}|{text}|$-1|", no_integer.repeat(3), text.len()));
    }
    assert_eq!(
        ask(&server, "incrby m 0\nincrby m -9223372036854775808\nincrby m -1\nincrby m 10\n"),
        ":0|:-9223372036854775808|-ERR increment or decrement would overflow|:-9223372036854775798|"
    );
    for lengths in ["*01\r\n$4", "*+1\r\n$4", "*1 \r\n$4", "*-0\r\n$4", "*1\r\n$04", "*1\r\n$+4", "*1\r\n$4 "] {
        assert!(ask(&server, format!("{lengths}\r\nping\r\n")).starts_with("-ERR Protocol error"), "{lengths:?}");
    }
}

#[test]
fn it_starts_while_the_last_server_is_still_dying_and_has_replaced_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let [path, draft] = ["data", "last"].map(|name| folder.path().join(name));
    fs::write(&path, "").and(fs::write(&draft, RELEASE_0_1)).unwrap();
    // In virtual time, so that no delay of the test's can outlast the wait.
    run_virtual(async {
        let dying = fs::File::open(&path).unwrap();
        dying.lock().unwrap();
        let die = async {
            ringloop::time::sleep(millis(50)).await;
            fs::rename(&draft, &path).and(dying.unlock())
        };
        let (node, ()) = ringloop::try_join!(super::node::Node::start(&path, 1), die).unwrap();
        assert_eq!(node.loaded[&b"last"[..]], b"end");
    });
}

#[test]
fn it_restarts_at_once_after_a_kill_in_the_middle_of_writes() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut acknowledged) = (folder.path().join("data"), 0);
    for _ in 0..10 {
        let server = start(&path, 2);
        let count: u64 = ask(&server, "incr n\n").trim_matches([':', '|']).parse().unwrap();
        assert!(count > std::mem::replace(&mut acknowledged, count));
        server.connect().write_all(&b"incr n\n".repeat(1000)).unwrap();
        server.stop(libc::SIGKILL);
    }
}
