use crate::support::*;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Stdio};

fn start(out: &Path, arguments: &[&str]) -> Child {
    example("flags")
        .arg("--out")
        .arg(out)
        .args(arguments)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// Whether it succeeded, what it printed on each stream, and the names that it left in `out`.
fn finish(child: Child, out: &Path) -> (bool, String, String, Vec<String>) {
    let output = with_deadline(|| child.wait_with_output().unwrap());
    let mut names: Vec<_> =
        std::fs::read_dir(out).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    (
        output.status.success(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
        names,
    )
}

/// Accepts one request, and returns its connection and first line.
fn next_request(site: &TcpListener) -> (TcpStream, String) {
    let stream = with_deadline(|| site.accept().unwrap().0);
    let head: Vec<_> =
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    (stream, head[0].clone())
}

#[test]
fn offline_it_saves_counts_and_names_each_failure() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("new");
    let (succeeded, summary, complaints, names) = finish(start(&out, &["BR", " cn", "br", "xx"]), &out);
    assert_eq!(
        (succeeded, summary.as_str(), complaints.as_str()),
        (true, "2 ok, 1 not found, 0 errors\n", "xx: not found\n")
    );
    assert!(names == ["br.gif", "cn.gif"] && std::fs::read(out.join("br.gif")).unwrap().starts_with(b"GIF87a"));

    std::fs::create_dir(out.join("de.gif")).unwrap();
    let (succeeded, summary, complaints, names) = finish(start(&out, &["zz", "../up", "de"]), &out);
    assert!(!succeeded && summary == "0 ok, 0 not found, 3 errors\n" && names.len() == 3);
    assert!(
        ["zz: HTTP 503", "../up: not a country code", "de: cannot save"].iter().all(|line| complaints.contains(line))
    );
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_cut_off_stalled_or_interrupted_download_leaves_no_file_and_the_cap_holds() {
    let (site, out) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let url = format!("http://{}/flags/", site.local_addr().unwrap());
    let half_an_answer = b"HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\nGIF87";

    let child = start(out.path(), &["--base-url", &url, "--concurrency", "1", "AA", "bb", "cc"]);
    let (mut cut_off, line) = next_request(&site);
    assert_eq!(line, "GET /flags/aa/aa.gif HTTP/1.1");
    cut_off.write_all(half_an_answer).unwrap();
    drop(cut_off);
    let (mut stalled, _) = next_request(&site);
    stalled.write_all(half_an_answer).unwrap();
    // SAFETY: no pointers; the child has not been waited for, so the id is still its own.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    let (succeeded, _, complaints, names) = finish(child, out.path());
    assert!(
        !succeeded && names.is_empty() && complaints.starts_with("aa: ") && complaints.contains("bb: interrupted"),
        "{complaints}"
    );
    site.set_nonblocking(true).unwrap();
    assert!(site.accept().is_err(), "the third request had no slot");

    let (succeeded, _, complaints, _) =
        finish(start(out.path(), &["--base-url", &url, "--timeout", "0.05", "dd"]), out.path());
    assert!(!succeeded && complaints.starts_with("dd: timed out"), "{complaints}");
}
