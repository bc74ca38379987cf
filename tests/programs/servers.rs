//! The plain TCP programs, and the conventions that all servers share.

use crate::support::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::thread;

pub fn start(name: &str, arguments: &[&str]) -> Server {
    Server::start(example(name).arg("127.0.0.1:0").args(arguments))
}

#[test]
fn every_server_fails_in_one_line_and_exits_cleanly_on_a_signal() {
    let mut names = vec!["callback_server", "chat", "proxy", "kv_server", "charfinder_tcp"];
    names.extend(["http_server", "charfinder_http"].iter().filter(|_| cfg!(feature = "hyper")));
    for (name, signal) in names.into_iter().zip([libc::SIGINT, libc::SIGTERM].into_iter().cycle()) {
        let target = &["127.0.0.1:1"][..usize::from(name == "proxy")];
        let server = start(name, target);
        for bad in [server.addr.to_string().as_str(), "nonsense", "--nonsense"] {
            let output = with_deadline(|| example(name).arg(bad).args(target).output().unwrap());
            let complaint = String::from_utf8(output.stderr).unwrap();
            assert!(
                !output.status.success() && complaint.lines().count() == 1 && complaint.contains(bad),
                "{name}: {complaint}"
            );
        }
        let (status, complaints) = server.stop(signal);
        assert!(status.success() && complaints.is_empty(), "{name}: {status} {complaints}");
    }
}

#[test]
fn the_spinner_turns_and_then_gives_the_answer() {
    for flags in [&[][..], &["--threads"]] {
        let output = with_deadline(|| example("spinner").args(["--millis", "30"]).args(flags).output().unwrap());
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(
            output.status.success() && text.contains("| thinking!") && text.ends_with("\rAnswer: 42\n"),
            "{text:?}"
        );
    }
}

#[test]
fn the_callback_server_echoes_for_more_clients_than_it_has_accepting_tasks_through_the_proxy() {
    let echo = start("callback_server", &[]);
    let proxy = start("proxy", &[&echo.addr.to_string()]);
    let clients: Vec<_> = (0..6).map(|_| proxy.connect()).collect();
    for mut client in clients.iter().rev() {
        let (sent, mut received) = (pattern(2 << 20), Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| { client }.write_all(&sent).and(client.shutdown(Shutdown::Write)).unwrap());
            { client }.read_to_end(&mut received).unwrap();
        });
        assert!(received == sent && client.read(&mut [0]).unwrap() == 0);
    }
}

#[test]
fn the_proxy_passes_a_reset_on_and_outlives_its_target() {
    let target = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = start("proxy", &[&target.local_addr().unwrap().to_string()]);
    let mut client = proxy.connect();
    let served = with_deadline(|| target.accept().unwrap().0);
    client.write_all(b"x").and(served.peek(&mut [0])).unwrap();
    drop(served);
    assert_eq!(kind(client.read(&mut [0])), std::io::ErrorKind::ConnectionReset);
    socket2::SockRef::from(&target).shutdown(Shutdown::Both).unwrap();
    assert_eq!(proxy.connect().read(&mut [0]).unwrap(), 0);
    let (status, complaints) = proxy.stop(libc::SIGTERM);
    assert!(status.success() && complaints.contains("refused"), "{complaints}");
}

#[test]
fn the_chat_sends_each_line_to_the_others_and_drops_a_client_that_does_not_read() {
    let server = start("chat", &[]);
    let (mut deaf, listener, mut speaker) = (server.connect(), server.connect(), server.connect());
    let (mut listener, line) = (BufReader::new(listener), [&[b'x'; 999][..], b"\n"].concat());
    speaker.write_all(&[&[b'y'; 200_000][..], b"\n\xff\r\n"].concat()).unwrap();
    let mut heard = Vec::new();
    listener.read_until(b'\n', &mut heard).unwrap();
    assert_eq!(heard, b"\xff\r\n");
    for _ in 0..40 {
        thread::scope(|scope| {
            scope.spawn(|| (&speaker).write_all(&line.repeat(1000)).unwrap());
            heard.resize(1_000_000, 0);
            assert!(listener.read_exact(&mut heard).is_ok() && heard == line.repeat(1000));
        });
    }
    assert_eq!(kind(deaf.read_to_end(&mut Vec::new())), std::io::ErrorKind::ConnectionReset);
    speaker.shutdown(Shutdown::Write).unwrap();
    assert!(std::io::read_to_string(speaker).unwrap().starts_with("not sent: the line is longer"));
    assert_eq!(server.stop(libc::SIGINT).1, "");
}

#[test]
fn the_character_finder_ignores_case_order_and_spacing_and_survives_bad_lines() {
    let server = start("charfinder_tcp", &[]);
    let mut client = server.connect();
    let queries = [
        b"black chess king\n \tKING  chess-Black \r\n\xff\n",
        &[b'a'; 200_000][..],
        b"\n\nminus hyphen small\nideograph 4e00",
    ];
    client.write_all(&queries.concat()).and(client.shutdown(Shutdown::Write)).unwrap();
    let text = std::io::read_to_string(client).unwrap();
    let replies: Vec<_> = text.split("?> ").skip(1).collect();
    assert!(replies[0].starts_with("U+265A\t♚\tBLACK CHESS KING\n") && replies[0] == replies[1]);
    assert!(replies[0].ends_with(&format!("\n{} matches\n", replies[0].lines().count() - 1)));
    assert!(replies[2].starts_with("error: invalid utf-8") && replies[3].starts_with("error: the line is longer"));
    assert_eq!(replies[4..6], ["0 matches\n", "U+FE63\t﹣\tSMALL HYPHEN-MINUS\n1 match\n"]);
    assert!(replies[6].contains("U+4E00\t一\tCJK UNIFIED IDEOGRAPH-4E00\n"));
}
