//! `serve`'s limit on connections, services made for each connection, and upgrades at a shutdown.

use crate::support::*;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use ringloop::compat::hyper::{HttpService, Io, Serve, serve};
use ringloop::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use ringloop::sync::CancellationToken;
use ringloop::time::{sleep, timeout};
use ringloop::{Handle, IoLoop, Task, spawn};
use std::future::{Ready, ready};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::task::{Context, Poll};

const GET: &str = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";
const GET_AND_CLOSE: &str = "GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
const UPGRADE: &str = "GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n";

/// Answers with an empty body, or upgrades to an echo.
async fn answer(request: Request<Incoming>) -> hyper::http::Result<Response<Full<Bytes>>> {
    if !request.headers().contains_key("upgrade") {
        return Ok(Response::default());
    }
    spawn(async {
        let (mut reader, mut writer) = tokio::io::split(Io::new(hyper::upgrade::on(request).await.unwrap()));
        tokio::io::copy(&mut reader, &mut writer).await.unwrap();
    });
    Response::builder().status(101).header("upgrade", "echo").body(Full::default())
}

async fn start<Kind: 'static>(
    service: impl HttpService<Kind>,
    set_up: impl FnOnce(Serve<'static>) -> Serve<'static>,
) -> (Task<io::Result<()>>, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    (spawn(set_up(serve(listener, service)).into_future()), addr)
}

/// Sends `request`, and waits for the head of the response.
async fn ask(addr: SocketAddr, request: &'static str) -> TcpStream {
    let (mut client, mut head) = (TcpStream::connect(addr).await.unwrap(), String::new());
    client.send(request).await.unwrap();
    while !head.ends_with("\r\n\r\n") {
        assert!(client.read_line(&mut head).await.unwrap() > 0, "{head}");
    }
    client
}

async fn assert_echoes(client: &mut TcpStream) {
    client.send("?").await.unwrap();
    assert_eq!(&*client.recv().await.unwrap().unwrap(), b"?");
}

#[test]
fn at_the_limit_a_client_waits_for_a_plain_or_upgraded_connection_to_close() {
    for request in [GET, UPGRADE] {
        run_virtual(async {
            let (_, addr) = start(service_fn(answer), |server| server.max_connections(2)).await;
            let (first, _second) = (ask(addr, request).await, ask(addr, GET).await);
            let mut third = spawn(ask(addr, GET));
            assert!(timeout(millis(1000), &mut third).await.is_err());
            drop(first);
            timeout(millis(1000), third).await.unwrap().unwrap();
        });
    }
}

#[test]
fn a_limit_of_zero_and_a_listener_of_another_loop_are_errors() {
    let other = IoLoop::new().unwrap();
    let foreign = other.run_until_complete(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        assert!(poll_once(listener.accept()).await.is_pending());
        listener
    });
    run(async {
        let (server, _) = start(service_fn(answer), |server| server.max_connections(0)).await;
        assert_eq!(kind(server.await.unwrap()), ErrorKind::InvalidInput);
        assert!(serve(foreign, service_fn(answer)).await.is_err());
    });
}

#[test]
fn a_graceful_shutdown_waits_for_an_upgraded_connection_only_if_asked_and_never_closes_it() {
    for (waits, client_leaves) in [(false, false), (true, false), (true, true)] {
        run_virtual(async {
            let stop = CancellationToken::new();
            let stopped = stop.clone();
            let (server, addr) = start(service_fn(answer), |server| {
                let signal = async move { stopped.cancelled().await };
                server.with_graceful_shutdown(signal).wait_for_upgraded(waits).shutdown_timeout(millis(5000))
            })
            .await;
            let mut client = ask(addr, UPGRADE).await;
            stop.cancel();
            sleep(millis(1000)).await;
            assert_eq!(server.done(), !waits);
            assert_echoes(&mut client).await;
            if client_leaves {
                client.shutdown().await.unwrap();
                assert!(client.recv().await.unwrap().is_none());
                return server.await.unwrap().unwrap();
            }
            let failure = server.await.unwrap().err().map(|error| error.kind());
            assert_eq!(failure, waits.then_some(ErrorKind::TimedOut));
            assert_echoes(&mut client).await;
        });
    }
}

#[test]
fn dropping_the_server_frees_its_port_and_closes_its_connections() {
    run(async {
        let (server, addr) = start(service_fn(answer), |server| server).await;
        let mut client = ask(addr, GET).await;
        server.cancel();
        assert!(server.await.is_err() && TcpListener::bind(addr).await.is_ok());
        assert!(client.recv().await.unwrap().is_none());
    });
}

/// A tower service that calls a function with the peer's address.
#[derive(Clone)]
struct Maker<S>(fn(SocketAddr) -> io::Result<S>);

impl<S> tower_service::Service<SocketAddr> for Maker<S> {
    type Response = S;
    type Error = io::Error;
    type Future = Ready<io::Result<S>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, peer: SocketAddr) -> Self::Future {
        ready(self.0(peer))
    }
}

#[test]
fn a_service_made_for_a_connection_knows_the_peers_address() {
    run(async {
        let maker = Maker(|peer| {
            Ok(service_fn(move |_: Request<Incoming>| ready(io::Result::Ok(Response::new(peer.to_string())))))
        });
        let ((_, addr), mut reply) = (start(maker.clone(), |server| server).await, String::new());
        let mut client = TcpStream::connect(addr).await.unwrap();
        client.send(GET_AND_CLOSE).await.and(client.read_to_string(&mut reply).await).unwrap();
        assert!(reply.ends_with(&format!("\r\n\r\n{}", client.local_addr().unwrap())), "{reply}");

        let folder = tempfile::tempdir().unwrap();
        spawn(serve(UnixListener::bind(folder.path().join("socket")).unwrap(), maker).into_future());
        let mut client = UnixStream::connect(folder.path().join("socket")).await.unwrap();
        client.send(GET_AND_CLOSE).await.and(client.read_to_string(&mut reply).await).unwrap();
        assert!(reply.ends_with("\r\n\r\n0.0.0.0:0"), "{reply}");
    });
}

#[test]
fn a_failure_to_make_a_service_closes_the_connection_and_is_reported() {
    run(async {
        let reports = collect_reports(&Handle::current());
        let (_, addr) = start(Maker::<axum::Router>(|_| Err(io::Error::other("no room"))), |server| server).await;
        assert!(TcpStream::connect(addr).await.unwrap().recv().await.unwrap().is_none());
        assert!(matches!(&reports.take()[..], [report] if report.ends_with("no room")));
    });
}

#[test]
fn a_client_that_half_closes_with_its_request_gets_the_answer() {
    run(async {
        let (_, addr) = start(service_fn(answer), |server| server).await;
        let (mut client, mut reply) = (std::net::TcpStream::connect(addr).unwrap(), String::new());
        io::Write::write_all(&mut client, GET.as_bytes()).and(client.shutdown(std::net::Shutdown::Write)).unwrap();
        TcpStream::from_std(client).unwrap().read_to_string(&mut reply).await.unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    });
}

#[test]
fn hyper_gathers_its_own_writes_and_not_those_on_an_upgraded_connection() {
    use hyper_util::client::legacy::Client;
    use ringloop::compat::hyper::{Connector, Executor};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    run(async {
        let stats = || Handle::current().stats();
        let upgrades = Log::new();
        let found = upgrades.clone();
        let switch = move |request: Request<Incoming>| {
            found.push(hyper::upgrade::on(request));
            ready(Response::builder().status(101).header("upgrade", "chat").body(String::new()))
        };
        let (_server, addr) = start(service_fn(switch), |serve| serve).await;
        let request = Request::get(format!("http://{addr}/")).header("upgrade", "chat").body(String::new()).unwrap();
        let response = Client::builder(Executor::new()).build(Connector::new()).request(request).await.unwrap();
        assert_eq!(stats().direct_calls(), 0, "the request and the response went through the ring");

        let mut client = Io::new(hyper::upgrade::on(response).await.unwrap());
        let mut server = Io::new(upgrades.take().remove(0).await.unwrap());
        for end in [&mut client, &mut server] {
            let before = stats().bytes_out();
            end.write_all(b"hello").await.unwrap();
            assert_eq!(stats().bytes_out(), before + 5);
        }
        client.read_exact(&mut [0; 5]).await.unwrap();
    });
}
