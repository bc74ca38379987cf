use crate::support::*;
use ringloop::net::{TcpListener, TcpSocket, TcpStream, UnixStream, start_server, start_unix_server};
use ringloop::{Handle, IoLoop};
use std::io::{self, Read, Write};

async fn echo(mut stream: impl ringloop::io::ReadStream + ringloop::io::WriteStream) -> io::Result<()> {
    while let Some(buf) = stream.recv().await? {
        stream.send(buf).await?;
    }
    Ok(())
}

async fn served_client(addr: std::net::SocketAddr) -> TcpStream {
    let mut client = TcpStream::connect(addr).await.unwrap();
    client.write_all(b"x").await.and(client.read_exact(&mut [0]).await).unwrap();
    client
}

#[test]
fn a_server_started_by_one_run_serves_in_the_next() {
    let io_loop = IoLoop::new().unwrap();
    let addr = io_loop
        .run_until_complete(start_server("localhost:0", |stream, _| echo(stream)))
        .unwrap()
        .local_addr()
        .unwrap();
    let remote = io_loop.handle().remote();
    let client = std::thread::spawn(move || {
        let _stop = OnDrop(|| remote.stop());
        let mut stream = std::net::TcpStream::connect(addr).unwrap();
        stream.write_all(b"hi").and(stream.read_exact(&mut [0; 2]))
    });
    with_deadline(|| io_loop.run_forever());
    client.join().unwrap().unwrap();
}

#[test]
fn closing_frees_the_port_waits_for_handlers_and_can_cancel_them() {
    run(async {
        let server = start_server("127.0.0.1:0", |stream, _| echo(stream)).await.unwrap();
        let addr = server.local_addr().unwrap();
        let (polite, mut stubborn) = (served_client(addr).await, served_client(addr).await);
        let mut closed = started(server.wait_closed()).await;
        server.close();
        drop(TcpListener::bind(addr).await.unwrap());
        drop(polite);
        until(|| server.connections() == 1).await;
        assert!(poll_once(&mut closed).await.is_pending() && !server.is_serving());
        server.cancel_clients();
        closed.await;
        assert!(stubborn.recv().await.unwrap().is_none());
    });
}

#[test]
fn at_the_limit_new_clients_wait_their_turn() {
    run(async {
        let server = start_server("127.0.0.1:0", |stream, _| echo(stream)).await.unwrap();
        server.set_max_connections(2);
        let addr = server.local_addr().unwrap();
        let (first, _second) = (served_client(addr).await, served_client(addr).await);
        let third = ringloop::spawn(served_client(addr));
        turns(50).await;
        assert!(!third.done() && server.connections() == 2);
        drop(first);
        third.await.unwrap();
    });
}

#[test]
fn each_handlers_error_or_panic_is_reported_once_and_the_server_goes_on() {
    run(async {
        let (reports, folder) = (collect_reports(&Handle::current()), tempfile::tempdir().unwrap());
        let path = folder.path().join("socket");
        let handler = async |mut stream: UnixStream, _| match &*stream.recv().await?.unwrap() {
            b"error" => Err(io::Error::other("refused")),
            b"panic" => panic!("broken"),
            _ => stream.write_all(b"fine").await,
        };
        start_unix_server(&path, handler).await.unwrap();
        for (request, reply) in [("error", ""), ("panic", ""), ("other", "fine")] {
            let (mut client, mut text) = (UnixStream::connect(&path).await.unwrap(), String::new());
            client.send(request).await.and(client.read_to_string(&mut text).await).unwrap();
            assert_eq!(text, reply);
        }
        let reports = reports.take();
        assert!(
            matches!(&reports[..], [error, panic] if error.ends_with("refused") && panic.ends_with("broken")),
            "{reports:?}"
        );
    });
}

#[test]
fn a_shortage_of_descriptors_is_reported_sparingly_and_passes() {
    isolated(|| {
        run_virtual(async {
            let reports = collect_reports(&Handle::current());
            let server = start_server("127.0.0.1:0", |stream, _| echo(stream)).await.unwrap();
            let _client = std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
            set_limit(libc::RLIMIT_NOFILE, 0);
            ringloop::time::sleep(millis(5000)).await;
            set_limit(libc::RLIMIT_NOFILE, 256);
            ringloop::time::sleep(millis(100)).await;
            assert_eq!((reports.take().len(), server.connections()), (1, 1));
        });
    });
}

#[test]
fn connecting_moves_on_from_an_address_that_refuses_or_never_answers() {
    run_virtual(async {
        let bound = || {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind("127.0.0.1:0".parse().unwrap()).map(|()| socket).unwrap()
        };
        let (refusing, full, good) = (bound(), bound().listen(0).unwrap(), TcpListener::bind("[::1]:0").await.unwrap());
        let [refused, silent, open] = [refusing.local_addr(), full.local_addr(), good.local_addr()].map(Result::unwrap);
        // With its backlog taken, the listener ignores further attempts.
        let _filler = std::net::TcpStream::connect(silent).unwrap();
        for (addrs, delay) in [(vec![refused, open], 0), (vec![silent, silent, open], 250)] {
            let start = ringloop::time::now();
            assert_eq!(TcpStream::connect(addrs).await.unwrap().peer_addr().unwrap(), open);
            assert_eq!(ringloop::time::now() - start, millis(delay));
        }
        assert_all_returned(512).await;
        assert_eq!(kind(TcpStream::connect(vec![refused, refused]).await), io::ErrorKind::ConnectionRefused);
        assert_eq!(kind(TcpStream::connect(Vec::new()).await), io::ErrorKind::InvalidInput);
        assert!(TcpStream::connect("a\0b:1").await.is_err());
    });
}
