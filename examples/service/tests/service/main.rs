//! Runs the program as a user would, and talks to it with `curl` and a WebSocket client.

mod operating;

use futures_util::{SinkExt, StreamExt};
use ringloop::net::TcpStream;
use ringloop::process::{Child, Command};
use rustix::process::{Pid, Signal, kill_process};
use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;
use tokio_tungstenite::tungstenite::Message;

const PROGRAM: &str = env!("CARGO_BIN_EXE_service");

fn run(test: impl Future<Output = ()>) {
    ringloop::run(ringloop::time::timeout(Duration::from_secs(120), test)).unwrap().expect("the test hangs");
}

/// It hears nothing of a systemd that may be running the tests.
fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_remove("NOTIFY_SOCKET").env_remove("LISTEN_FDS");
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

fn service(arguments: &[&str]) -> Command {
    let mut command = command(PROGRAM);
    command.arg("127.0.0.1:0").args(arguments);
    command
}

/// The running program, and its address.
async fn start(command: &mut Command) -> (Child, String) {
    let (mut child, mut line) = (command.spawn().unwrap(), String::new());
    child.stdout.as_mut().unwrap().read_line(&mut line).await.unwrap();
    (child, line.trim().strip_prefix("listening on ").expect("it did not start").to_owned())
}

/// Reads the log up to a line that has `wanted`, and returns all that it read.
async fn log_until(child: &mut Child, wanted: &str) -> String {
    let (mut log, mut line_start) = (String::new(), 0);
    while !log[line_start..].contains(wanted) {
        line_start = log.len();
        assert!(child.stderr.as_mut().unwrap().read_line(&mut log).await.unwrap() > 0, "{log}");
    }
    log
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// The body, a space and the status.
async fn curl(url: String, arguments: &[&str]) -> String {
    let mut curl = Command::new("curl");
    let output = curl.args(["-s", "--noproxy", "*", "-w", " %{http_code}", &url]).args(arguments).output().await;
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn every_route_answers_and_both_loops_serve() {
    run(async {
        let (_child, addr) = start(&mut service(&["--threads", "2", "--timeout", "2000"])).await;
        let ask = async |path: &str, arguments: &[&str]| curl(format!("http://{addr}{path}"), arguments).await;
        for core in [r#""core":0} 200"#, r#""core":1} 200"#] {
            while !ask("/", &[]).await.ends_with(core) {}
        }
        assert!(ask("/", &[]).await.starts_with(r#"{"address":"127.0.0.1:"#));
        assert_eq!(ask("/greet", &["--json", r#"{"name":"\"Ada"}"#]).await, r#"{"greeting":"Hello, \"Ada!"} 200"#);
        assert!(ask("/greet", &["--json", "{"]).await.ends_with(" 400"));
        assert_eq!(ask("/quote", &["--http2-prior-knowledge"]).await, r#"{"text":"A timeout loses nothing."} 200"#);
        assert_eq!(ask("/sleep/100000", &[]).await, " 504");
        assert_eq!(ask("/stall/1", &[]).await, " 404");
    });
}

#[test]
fn a_signal_lets_a_request_finish_and_says_goodbye_on_a_websocket() {
    run(async {
        let (mut child, addr) = start(&mut service(&[])).await;
        let stream = TcpStream::connect(&addr).await.unwrap();
        let (mut socket, _) = tokio_tungstenite::client_async(format!("ws://{addr}/echo"), stream).await.unwrap();
        socket.send(Message::text("hello")).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), Message::text("hello"));
        let slow = ringloop::spawn(curl(format!("http://{addr}/sleep/500"), &[]));
        let mut log = log_until(&mut child, "going to sleep").await;

        signal(child.id().unwrap(), Signal::TERM);

        let goodbye = socket.next().await.unwrap().unwrap();
        assert!(matches!(goodbye, Message::Close(Some(frame)) if frame.reason == "shutting down"));
        assert_eq!(slow.await.unwrap(), "awake\n 200");
        child.stderr.as_mut().unwrap().read_to_string(&mut log).await.unwrap();
        assert!(child.wait().await.unwrap().success() && !log.contains("ERROR"), "{log}");
    });
}

#[test]
fn it_serves_https_and_names_a_file_that_it_cannot_use() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
            -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1";
        let made = Command::new("openssl").args(request.split(' ')).current_dir(&folder).output().await.unwrap();
        assert!(made.status.success());

        let (_child, addr) = start(service(&["--cert", "cert.pem", "--key", "key.pem"]).current_dir(&folder)).await;
        let cert = folder.path().join("cert.pem");
        assert!(curl(format!("https://{addr}/quote"), &["--cacert", cert.to_str().unwrap()]).await.ends_with("} 200"));

        for (cert, key, culprit) in
            [("none", "key.pem", "none"), ("key.pem", "key.pem", "key.pem"), ("cert.pem", "cert.pem", "cert.pem")]
        {
            let output = service(&["--cert", cert, "--key", key]).current_dir(&folder).output().await.unwrap();
            let message = String::from_utf8(output.stderr).unwrap();
            assert!(output.status.code() == Some(1) && message.contains(culprit), "{message}");
        }
    });
}
