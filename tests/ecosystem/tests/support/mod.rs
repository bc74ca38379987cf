//! What the tests of HTTPS and of tokio's libraries share.

#![allow(dead_code, reason = "each test program uses only some of it")]

use ringloop::net::TcpListener;
use ringloop::process::Command;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Duration;

/// Runs `test` with a deadline. Fails if anything reaches the error handler.
pub fn run_with(settings: ringloop::Builder, test: impl Future<Output = ()>) {
    let (io_loop, (reports, reported)) = (settings.build().unwrap(), std::sync::mpsc::channel());
    io_loop.handle().set_error_handler(move |error| _ = reports.send(error.to_string()));
    io_loop.run_until_complete(ringloop::time::timeout(Duration::from_secs(120), test)).expect("the test hangs");
    io_loop.close().unwrap();
    assert_eq!(reported.try_iter().collect::<Vec<_>>(), [""; 0]);
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    (listener, addr)
}

/// A command from words that have no spaces in them.
pub fn command(words: &str) -> Command {
    let mut words = words.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).kill_on_drop(true);
    command
}

/// Reads a server's log until it says `ready`.
pub async fn wait_for_line(log: &mut ringloop::io::Reader, ready: &str) {
    let mut text = String::new();
    while !text.to_lowercase().contains(ready) {
        assert!(log.read_line(&mut text).await.unwrap() > 0, "{text}");
    }
}

/// A certificate for `localhost`, and its key.
///
/// It is made once, before any test has a connection. A child that is starting holds a copy of every descriptor, which
/// delays another test's close, and a virtual clock does not wait for that.
pub fn certify() -> (CertificateDer<'static>, PrivateKeyDer<'static>) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    static PEM: OnceLock<Vec<u8>> = OnceLock::new();
    let pem =
        PEM.get_or_init(|| std::process::Command::new("openssl").args(request.split(' ')).output().unwrap().stdout);
    (CertificateDer::from_pem_slice(pem).unwrap(), PrivateKeyDer::from_pem_slice(pem).unwrap())
}

pub fn trusting(certificate: CertificateDer<'static>) -> rustls::RootCertStore {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate).unwrap();
    roots
}
