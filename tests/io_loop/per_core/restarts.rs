//! Twenty restarts of a real process lose no request. Each generation of the server is this test, started again.

use crate::support::*;
use axum::{Router, routing::get};
use http_body_util::BodyExt;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use ringloop::IoLoop;
use ringloop::per_core::{Listeners, PerCore};
use rustix::process::{Pid, Signal, kill_process};
use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

const IS_SERVER: &str = "RINGLOOP_TEST_SERVER";
const RESTARTS: usize = 20;

/// Serves its process id on the socket that is its standard input, and says so once it has had some requests.
fn serve(with_tokio: bool) {
    static REQUESTS: AtomicU32 = AtomicU32::new(0);
    let listeners = Listeners::from_std(io::stdin().as_fd().try_clone_to_owned().unwrap().into(), 2).unwrap();
    let answer = async || {
        if REQUESTS.fetch_add(1, SeqCst) == 50 {
            eprintln!("serving");
        }
        ringloop::task::yield_now().await;
        std::process::id().to_string()
    };
    let run = PerCore::new(2).builder(IoLoop::builder().tokio_runtime(with_tokio)).run(async |worker| {
        let shutdown = worker.shutdown_signal();
        worker.ready().await;
        (worker.index() == 0).then(|| eprintln!("ready"));
        let app = Router::new().route("/", get(move || ringloop::compat::SendWrapper::new(answer())));
        ringloop::compat::hyper::serve(listeners.take()?, app).with_graceful_shutdown(shutdown).await
    });
    run.unwrap();
}

struct Process(Child);

impl Process {
    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

struct Generation(Process, BufReader<ChildStderr>);

impl Generation {
    fn start(socket: &TcpListener) -> Generation {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(IS_SERVER, "1");
        command.stdin(OwnedFd::from(socket.try_clone().unwrap())).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        Generation(Process(child), log)
    }

    fn expect(&mut self, wanted: &str) {
        assert_eq!((&mut self.1).lines().next().unwrap().unwrap(), wanted);
    }

    fn expect_clean_exit(mut self) {
        let log = io::read_to_string(self.1).unwrap();
        assert!(self.0.0.wait().unwrap().success() && log.is_empty(), "{log}");
    }
}

/// Restarts the server under `load`, which gets its address and returns what ends the load and checks the outcome.
fn restart_under<End: FnOnce()>(with_tokio: bool, load: impl FnOnce(SocketAddr) -> End) {
    if std::env::var_os(IS_SERVER).is_some() {
        return with_deadline(|| serve(with_tokio));
    }
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _alone = ONE_AT_A_TIME.lock();
    with_deadline(|| {
        let socket = Listeners::bind("127.0.0.1:0", 1).unwrap().try_clone_std().unwrap();
        let mut current = Generation::start(&socket);
        current.expect("ready");
        let end_load = load(socket.local_addr().unwrap());
        current.expect("serving");
        for _ in 0..RESTARTS {
            let mut successor = Generation::start(&socket);
            successor.expect("ready");
            current.0.signal(Signal::TERM);
            successor.expect("serving");
            std::mem::replace(&mut current, successor).expect_clean_exit();
        }
        end_load();
    });
}

fn under_wrk(with_tokio: bool) {
    if Command::new("wrk").output().is_err() {
        return say_skipped("it needs wrk");
    }
    restart_under(with_tokio, |addr| {
        let wrk = |connection: &str| {
            let mut wrk = Command::new("wrk");
            wrk.args(["-t1", "-c8", "-d120s", "--timeout=60s", "-H", connection, &format!("http://{addr}/")]);
            Process(wrk.stdout(Stdio::piped()).spawn().unwrap())
        };
        let clients = [wrk("Connection: keep-alive"), wrk("Connection: close")];
        move || {
            for mut client in clients {
                let mut report = String::new();
                client.signal(Signal::INT);
                client.0.stdout.take().unwrap().read_to_string(&mut report).unwrap();
                let has_failures = report.contains("Socket errors") || report.contains("Non-2xx");
                assert!(report.contains(" requests in ") && !has_failures, "{report}");
            }
        }
    });
}

/// hyper's pooling client, which sends a request again only if it is sure that it never left.
fn under_http2(with_tokio: bool) {
    restart_under(with_tokio, |addr| {
        let is_over = std::sync::Arc::new(AtomicBool::new(false));
        let stop = is_over.clone();
        let clients = thread::spawn(move || {
            let ask_until_over = async |client: Client<HttpConnector, String>| {
                let (mut servers, mut failures) = (BTreeSet::new(), Vec::new());
                while !is_over.load(SeqCst) {
                    match client.get(format!("http://{addr}/").parse().unwrap()).await {
                        Ok(answer) => _ = servers.insert(answer.into_body().collect().await.unwrap().to_bytes()),
                        Err(error) => failures.push(format!("{error:?}")),
                    }
                }
                (servers, failures)
            };
            let client = || Client::builder(TokioExecutor::new()).http2_only(true).build_http();
            let tasks = (0..4).flat_map(|_| std::iter::repeat_n(client(), 4)).map(ask_until_over);
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(futures_util::future::join_all(tasks))
        });
        move || {
            stop.store(true, SeqCst);
            let (servers, failures): (Vec<_>, Vec<_>) = clients.join().unwrap().into_iter().unzip();
            assert_eq!(failures.concat(), [""; 0]);
            assert_eq!(servers.into_iter().flatten().collect::<BTreeSet<_>>().len(), RESTARTS + 1);
        }
    });
}

#[test]
fn http1_loses_no_request() {
    under_wrk(false);
}

#[test]
fn http1_loses_no_request_beside_tokio() {
    under_wrk(true);
}

#[test]
fn http2_loses_no_request() {
    under_http2(false);
}

#[test]
fn http2_loses_no_request_beside_tokio() {
    under_http2(true);
}
