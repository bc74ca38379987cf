use crate::servers::start;
use crate::support::*;
use std::io::Write;
use std::net::Shutdown;

fn ask(server: &Server, requests: impl AsRef<[u8]>) -> String {
    let mut client = server.connect();
    client.write_all(requests.as_ref()).and(client.shutdown(Shutdown::Write)).unwrap();
    std::io::read_to_string(client).unwrap().replace("\r\n", "|")
}

#[test]
fn pipelined_commands_are_answered_in_order_in_either_form() {
    let server = start("kv_server", &[]);
    let requests =
        "ping\r\n\r\n*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$2\r\n\r\n\r\n  Get   k\nincr k\nINCR n\ndel k n x\nget k\n";
    assert_eq!(ask(&server, requests), "+PONG|+OK|$2|||-ERR value is not an integer or out of range|:1|:2|$-1|");
    assert_eq!(
        ask(&server, "set n 9223372036854775807\nincr n\nget\n*1\r\n$3\r\na\r\n\r\n").matches("|-ERR").count(),
        3
    );
    assert_eq!(ask(&server, "incr c\n".repeat(20_000)).rsplit('|').nth(1), Some(":20000"));
}

#[test]
fn a_request_over_a_limit_is_refused_before_it_has_arrived() {
    let server = start("kv_server", &[]);
    for request in ["*1\r\n$99999999\r\n".to_owned(), "*99999999\r\n".to_owned(), "x".repeat(70_000)] {
        assert!(ask(&server, request).starts_with("-ERR Protocol error: the request is over the limit"));
    }
    assert!(ask(&server, "*1\r\n$-5\r\n").starts_with("-ERR Protocol error"));
}

#[test]
fn acknowledged_writes_survive_a_kill_and_any_torn_last_record() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    let restart = || start("kv_server", &["--data", path.to_str().unwrap()]);
    let server = restart();
    assert_eq!(ask(&server, "set a 1\nincr a\nset b x\ndel b\n"), "+OK|:2|+OK|:1|");
    let second_copy = example("kv_server").args(["127.0.0.1:0", "--data"]).arg(&path).output().unwrap();
    assert!(String::from_utf8(second_copy.stderr).unwrap().contains("another server"));
    server.stop(libc::SIGKILL);

    let stored = std::fs::read(&path).unwrap();
    assert!(stored.starts_with(b"kv_server 2\n"));
    let record = b"*2\r\n$4\r\nincr\r\n$1\r\na\r\n";
    for tail in (0..record.len()).step_by(3).map(|len| &record[..len]).chain([&[0; 100][..]]) {
        std::fs::write(&path, [&stored, tail].concat()).unwrap();
        assert_eq!(ask(&restart(), "get b\nincr a\n"), "$-1|:3|");
        assert_eq!(ask(&restart(), "get a\n"), "$1|3|");
    }

    for damaged in [[b"!", &stored[1..]].concat(), [&stored[..9], b"\r\n", &stored[..]].concat(), b"notes\n".to_vec()] {
        std::fs::write(&path, &damaged).unwrap();
        let refused =
            with_deadline(|| example("kv_server").args(["127.0.0.1:0", "--data"]).arg(&path).output().unwrap());
        assert!(!refused.status.success() && std::fs::read(&path).unwrap() == damaged);
    }
}
