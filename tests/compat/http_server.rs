//! `serve`'s limit on connections, services made for each connection, what handlers learn, and upgrades.

use crate::support::*;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use ringloop::compat::hyper::{ConnectionInfo, HttpService, Io, Serve, serve, serve_connection};
use ringloop::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use ringloop::sync::CancellationToken;
use ringloop::time::{sleep, timeout};
use ringloop::{Handle, IoLoop, Task, spawn};
use std::future::{Ready, ready};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::task::{Context, Poll};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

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
fn a_failed_request_is_reported_unless_its_client_cut_it_off_or_malformed_it() {
    type BoxError = Box<dyn std::error::Error + Send + Sync>;

    async fn fail(request: Request<Incoming>) -> Result<Response<String>, BoxError> {
        let (head, body) = request.into_parts();
        Err(match (head.uri.path(), http_body_util::BodyExt::collect(body).await) {
            ("/text", Err(error)) => error.to_string().into(),
            ("/io", Err(error)) => io::Error::other(error).into(),
            (_, Err(error)) => error.into(),
            // An error of hyper's too, but from a server behind this one.
            (_, Ok(_)) => {
                let (mut sender, connection) =
                    hyper::client::conn::http1::handshake(Io::new(tokio::io::empty())).await?;
                drop(connection);
                sender.send_request(Request::new(String::new())).await.unwrap_err().into()
            }
        })
    }

    let (whole, cut_off) = ("content-length: 2\r\n\r\nhi", "content-length: 3\r\n\r\nhi");
    let malformed = "transfer-encoding: chunked\r\n\r\nhi\r\n\r\n";
    for (path, rest) in [("/text", cut_off), ("/io", cut_off), ("/io", malformed), ("/", malformed), ("/", whole)] {
        run(async {
            let reports = collect_reports(&Handle::current());
            let (_, addr) = start(service_fn(fail), |server| server).await;
            let (mut reader, mut writer) = TcpStream::connect(addr).await.unwrap().into_split();
            writer.send(format!("POST {path} HTTP/1.1\r\nhost: a\r\n{rest}")).await.unwrap();
            let _open = (rest != cut_off).then_some(writer);
            assert!(reader.recv().await.unwrap().is_none());
            assert_eq!(reports.take().len(), usize::from(rest == whole), "{path} {rest:?}");
        });
    }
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

#[test]
fn a_turns_responses_share_one_send_while_the_socket_has_room() {
    run(async {
        let body = |_| ready(io::Result::Ok(Response::new("x".repeat(2000))));
        let (_server, addr) = start(service_fn(body), |serve| serve).await;
        let mut client = TcpStream::connect(addr).await.unwrap();
        client.write_all(GET.repeat(10).as_bytes()).await.unwrap();
        let before = Handle::current().stats().direct_calls();
        until(|| Handle::current().stats().bytes_out() > 20_000).await;
        assert!(Handle::current().stats().direct_calls() <= before + 1);
    });
}

#[test]
fn the_servers_of_a_process_share_a_limit_that_leaves_room_for_files() {
    isolated(|| {
        set_limit(libc::RLIMIT_NOFILE, 128);
        run_virtual(async {
            let (_, busy) = start(service_fn(answer), |server| server).await;
            let (_, other) = start(service_fn(answer), |server| server).await;
            let mut clients = Vec::new();
            for _ in 0..48 {
                clients.push(ask(busy, GET).await);
            }
            let first = ask(other, GET).await;
            let (mut second, mut one_more) = (spawn(ask(other, GET)), spawn(ask(busy, GET)));
            assert!(timeout(millis(1000), &mut second).await.is_err() && !one_more.done());
            drop((first, clients.pop(), clients.pop()));
            timeout(millis(1000), &mut second).await.unwrap().unwrap();
            timeout(millis(1000), &mut one_more).await.unwrap().unwrap();

            let (_, own_limit) = start(service_fn(answer), |server| server.max_connections(2)).await;
            let _both = (ask(own_limit, GET).await, ask(own_limit, GET).await);
        });
    });
}

#[test]
fn only_a_socket_that_has_stopped_listening_ends_the_server() {
    run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = std::os::fd::AsFd::as_fd(&listener).try_clone_to_owned().unwrap();
        let server = spawn(serve(listener, service_fn(answer)).into_future());
        socket2::Socket::from(socket).shutdown(std::net::Shutdown::Read).unwrap();
        assert_eq!(kind(server.await.unwrap()), ErrorKind::InvalidInput);
    });
}

#[cfg(feature = "testing")]
#[test]
fn an_accept_that_fails_for_one_connection_ends_no_server() {
    use ringloop::testing::{Faults, OpKind, Simulation};

    for errno in [libc::EPERM, libc::EOPNOTSUPP, libc::EPROTO, libc::ENOSR, libc::ESOCKTNOSUPPORT, libc::ENOBUFS] {
        let faults = Faults::new().fail(OpKind::Accept, errno, 0.5);
        Simulation::new().seeds(0..2).faults(faults).run(async || {
            let _reports = collect_reports(&Handle::current());
            let (server, addr) = start(service_fn(answer), |server| server).await;
            for _ in 0..10 {
                ask(addr, GET).await;
            }
            assert!(!server.done());
        });
    }
}

#[test]
fn a_handler_learns_both_addresses_if_asked() {
    let tell = service_fn(async |request: Request<Incoming>| {
        let info = request.extensions().get::<ConnectionInfo>();
        let told = info.map(|info| (info.peer_addr(), info.local_addr(), info.server_name()));
        io::Result::Ok(Response::new(format!("{told:?}")))
    });
    run(async {
        let (mut given, stream) = loopback_pair().await;
        spawn(serve_connection(stream, tell).connection_info(true).into_future());
        let mut accepted =
            TcpStream::connect(start(tell, |server| server.connection_info(true)).await.1).await.unwrap();
        let mut plain = TcpStream::connect(start(tell, |server| server).await.1).await.unwrap();
        for (client, is_asked) in [(&mut given, true), (&mut accepted, true), (&mut plain, false)] {
            let expected = is_asked.then_some((client.local_addr().ok(), client.peer_addr().ok(), None::<&str>));
            let mut reply = String::new();
            client.send(GET_AND_CLOSE).await.and(client.read_to_string(&mut reply).await).unwrap();
            assert!(reply.ends_with(&format!("{expected:?}")), "{reply}");
        }
    });
}

/// The server's end of an upgraded connection, and the client's.
async fn upgrade(set_up: impl FnOnce(Serve<'static>) -> Serve<'static>) -> (hyper::upgrade::Upgraded, TcpStream) {
    let upgrades = Log::new();
    let found = upgrades.clone();
    let switch = move |request: Request<Incoming>| {
        found.push(hyper::upgrade::on(request));
        ready(Response::builder().status(101).header("upgrade", "echo").body(String::new()))
    };
    let client = ask(start(service_fn(switch), set_up).await.1, UPGRADE).await;
    (upgrades.take().remove(0).await.unwrap(), client)
}

/// Runs `work` on a thread that has no loop.
fn elsewhere<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> impl Future<Output = T> {
    let thread = ringloop::task::spawn_blocking(|| {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
    });
    async { thread.await.unwrap() }
}

#[test]
fn an_upgraded_connection_works_under_http1_only_and_may_idle() {
    run_virtual(async {
        let (upgraded, mut client) = upgrade(|server| server.configure(|http| *http = http.clone().http1_only())).await;
        let mut upgraded = Io::new(upgraded);
        assert!(timeout(millis(3_600_000), upgraded.read_u8()).await.is_err());
        client.send("?").await.unwrap();
        assert_eq!(upgraded.read_u8().await.unwrap(), b'?');
    });
}

#[test]
fn an_upgraded_connection_is_read_written_and_dropped_on_any_thread() {
    run(async {
        let (upgraded, mut client) = upgrade(|server| server).await;
        let mut upgraded = elsewhere(async { Io::new(upgraded) }).await;
        let (sent, mut got) = (pattern(1 << 20), Vec::new());
        client.queue(&sent).unwrap();
        let reading = spawn(async move { client.read_to_end(&mut got).await.map(|_| got) });
        // Each piece is read on one thread and written on the other, and no write is flushed.
        for (number, piece) in sent.chunks(100_000).enumerate() {
            let (mut echo, is_read_here) = (vec![0; piece.len()], number % 2 == 0);
            if is_read_here {
                upgraded.read_exact(&mut echo).await.unwrap();
            }
            (upgraded, echo) = elsewhere(async move {
                match is_read_here {
                    true => upgraded.write_all(&echo).await.unwrap(),
                    false => drop(upgraded.read_exact(&mut echo).await.unwrap()),
                }
                (upgraded, echo)
            })
            .await;
            if !is_read_here {
                upgraded.write_all(&echo).await.unwrap();
            }
        }
        elsewhere(async { drop(upgraded) }).await;
        assert!(reading.await.unwrap().unwrap() == sent);
    });
}

#[test]
fn a_write_from_another_thread_waits_for_a_slow_peer_and_hears_of_its_reset() {
    run(async {
        let (stream, peer) = loopback_pair().await;
        let writing = spawn(elsewhere({
            let mut stream = Io::new(stream);
            async move {
                let mut written = 0;
                let write = |stream: &mut Io<_>, cx: &mut Context<'_>| {
                    hyper::rt::Write::poll_write(std::pin::Pin::new(stream), cx, &[0; 100_000])
                };
                while let Ok(count) = std::future::poll_fn(|cx| write(&mut stream, cx)).await {
                    written += count;
                }
                written
            }
        }));
        until(|| Handle::current().stats().bytes_out() > 0).await;
        turns(1000).await;
        drop(peer);
        assert!(writing.await.unwrap() as u64 <= Handle::current().stats().bytes_out() + 64 * 1024);
    });
}

#[test]
fn a_flush_from_another_thread_sends_what_was_written_at_home() {
    use hyper::rt::Write;
    use std::{future::poll_fn, pin::Pin};

    run(async {
        let (stream, mut peer) = loopback_pair().await;
        let mut stream = Io::new(tokio::io::BufWriter::new(stream));
        // The first flush makes the bridge, and the second finds it.
        for _ in 0..2 {
            poll_fn(|cx| Pin::new(&mut stream).poll_write(cx, b"?")).await.unwrap();
            let flush = async move { poll_fn(|cx| Pin::new(&mut stream).poll_flush(cx)).await.map(|()| stream) };
            stream = elsewhere(flush).await.unwrap();
            assert_eq!(&*peer.recv().await.unwrap().unwrap(), b"?");
        }
    });
}

#[test]
fn the_last_bytes_from_another_thread_wait_for_a_slow_peer_and_are_reported_if_it_stalls() {
    for stalls in [false, true] {
        run_virtual(async {
            let reports = collect_reports(&Handle::current());
            let (upgraded, client) = upgrade(|server| server).await;
            let (mut upgraded, mut client) = (Io::new(upgraded), client.into_std().await.unwrap().0);
            // A buffer that grows would show the client's progress in ever larger steps.
            socket2::SockRef::from(&client).set_recv_buffer_size(64 * 1024).unwrap();
            let (mut written, mut read, mut piece) = (0, 0, vec![0; 64 * 1024]);
            let mut write = || futures_util::FutureExt::now_or_never(upgraded.write(&piece));
            while let Some(count) = std::thread::scope(|scope| scope.spawn(&mut write).join().unwrap()) {
                written += count.unwrap();
                sleep(millis(1)).await;
            }
            drop(upgraded);
            if stalls {
                sleep(millis(300_000)).await;
                return assert!(matches!(&reports.take()[..], [report] if report.ends_with("were not sent")));
            }
            client.set_nonblocking(true).unwrap();
            loop {
                match io::Read::read(&mut client, &mut piece) {
                    // This holds the virtual clock.
                    Err(error) if error.kind() == ErrorKind::WouldBlock => turns(1).await,
                    Ok(0) => break assert_eq!((read, reports.take()), (written, vec![])),
                    count => {
                        read += count.unwrap();
                        sleep(millis(if read < 1 << 20 { 15_000 } else { 0 })).await;
                    }
                }
            }
        });
    }
}

#[test]
fn bytes_from_another_thread_leave_when_the_loop_closes_and_later_ones_are_refused() {
    let (mut upgraded, mut client) = run(async {
        let (upgraded, client) = upgrade(|server| server).await;
        let (mut upgraded, client) = (Io::new(upgraded), client.into_std().await.unwrap().0);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        std::thread::scope(|scope| drop(scope.spawn(|| runtime.block_on(upgraded.write_all(b"last")).unwrap())));
        (upgraded, client)
    });
    client.set_nonblocking(false).unwrap();
    assert_eq!(io::read_to_string(&mut client).unwrap(), "last");
    assert_eq!(kind(run(upgraded.write_all(b"more"))), ErrorKind::BrokenPipe);
}

#[test]
fn a_connector_applies_its_options() {
    use ringloop::compat::hyper::Connector;
    use tower_service::Service;

    run_virtual(async {
        let socket = ringloop::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let listener = socket.listen(0).unwrap();
        let url: hyper::Uri = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
        let mut connector = Connector::new();
        connector.set_keepalive(Some(millis(7000)));
        connector.set_local_address(Some("127.0.0.2".parse().unwrap()));
        let stream = connector.call(url.clone()).await.unwrap().into_inner();
        assert_eq!(stream.keepalive().unwrap(), Some(millis(7000)));
        assert_eq!(stream.local_addr().unwrap().ip().to_string(), "127.0.0.2");

        // The backlog is full now, so the kernel ignores the next one.
        connector.set_connect_timeout(Some(millis(100)));
        assert_eq!(kind(connector.call(url.clone()).await), ErrorKind::TimedOut);
        connector.set_local_address(Some("::1".parse().unwrap()));
        assert_eq!(kind(connector.call(url).await), ErrorKind::AddrNotAvailable);
    });
}
