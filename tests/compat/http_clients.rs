//! Clients that are slow, that stall, and that are still sending when the server is done.

use crate::support::*;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use ringloop::compat::hyper::{Serve, serve, serve_connection};
use ringloop::io::{Reader, Writer};
use ringloop::net::{TcpListener, TcpSocket, TcpStream, UnixStream};
use ringloop::sync::CancellationToken;
use ringloop::time::{now, sleep, timeout};
use ringloop::{Task, spawn};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

const LARGE: usize = 6 << 20;
const HOUR: Duration = Duration::from_secs(3600);

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

async fn answer(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    static ZEROS: [u8; LARGE] = [0; _];
    let (head, body) = request.into_parts();
    if head.uri.path().starts_with("/slow") {
        sleep(HOUR).await;
    }
    Ok(Response::new(Full::new(match head.uri.path() {
        "/large" => Bytes::from_static(&ZEROS),
        "/medium" => Bytes::from_static(&ZEROS[..200_000]),
        "/count" | "/slow-count" => body.collect().await?.to_bytes().len().to_string().into(),
        _ => "done".into(),
    })))
}

/// Serves one connection. The task gives the time that it lasted, and how it ended.
async fn serve_one() -> (TcpStream, Task<(Duration, io::Result<()>)>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = connect(listener.local_addr().unwrap()).await;
    (client, timed(serve_connection(listener.accept().await.unwrap().0, service_fn(answer))))
}

fn timed(server: Serve<'static>) -> Task<(Duration, io::Result<()>)> {
    let start = now();
    spawn(async move {
        let result = server.await;
        (now() - start, result)
    })
}

/// With a small buffer, so that the server sees a slow reader's progress in small steps, as it would on a slow link.
async fn connect(addr: SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(8192).unwrap();
    let stream = socket.connect(addr).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

struct Site {
    addr: SocketAddr,
    stop: CancellationToken,
    server: Task<(Duration, io::Result<()>)>,
}

async fn site(set_up: impl FnOnce(Serve<'static>) -> Serve<'static>) -> Site {
    let (listener, stop) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), CancellationToken::new());
    let (addr, stopped) = (listener.local_addr().unwrap(), stop.clone());
    let server = serve(listener, service_fn(answer)).with_graceful_shutdown(async move { stopped.cancelled().await });
    Site { addr, stop, server: timed(set_up(server)) }
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n")
}

fn post(path: &str, len: usize) -> String {
    format!("POST {path} HTTP/1.1\r\nhost: a\r\ncontent-length: {len}\r\n\r\n")
}

/// The head and body of a response in HTTP/1.
async fn response(client: &mut TcpStream) -> io::Result<(String, Vec<u8>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if client.read_line(&mut head).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    let len = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; len.parse().unwrap()];
    client.read_exact(&mut body).await?;
    Ok((head, body))
}

/// Asks for `len` zeros at `path`, and pauses after each of the first 100 kilobytes. A stream of the loop would read
/// ahead, which is taking.
async fn download(client: &mut std::net::TcpStream, (path, len): (&str, usize), pause: Duration) -> io::Result<()> {
    client.set_nonblocking(true).and(io::Write::write_all(client, get(path).as_bytes()))?;
    let (mut zeros, mut piece) = (0, [0; 1000]);
    while zeros < len {
        match io::Read::read(client, &mut piece) {
            // This holds the virtual clock.
            Err(error) if error.kind() == ErrorKind::WouldBlock => ringloop::task::yield_now().await,
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            read => {
                let count = read?;
                zeros += piece[..count].iter().filter(|&&byte| byte == 0).count();
                if zeros < 100_000 {
                    sleep(pause * count as u32 / 1000).await;
                }
            }
        }
    }
    Ok(())
}

/// A client of HTTP/2 that does only what a test says.
struct Http2(Reader, Writer);

impl Http2 {
    fn new(stream: TcpStream, window: u32) -> Http2 {
        let (reader, mut writer) = stream.into_split();
        writer.queue(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        let mut client = Http2(reader, writer);
        client.send(SETTINGS, 0, 0, &[&[0, 4], &window.to_be_bytes()[..]].concat());
        client.send(WINDOW_UPDATE, 0, 0, &(1u32 << 30).to_be_bytes());
        client
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let len = (payload.len() as u32).to_be_bytes();
        // A client that cannot write any more finds out by reading.
        _ = self.1.queue(&[&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
    }

    /// `body` is `None` for a GET, and otherwise the length to declare, if any.
    fn request(&mut self, path: &str, body: Option<Option<usize>>) {
        let field = |name: &[u8], value: &str| [name, &[value.len() as u8], value.as_bytes()].concat();
        let method = if body.is_some() { 0x83 } else { 0x82 };
        let len = body.flatten().map(|len| field(&[0x0f, 0x0d], &len.to_string())).unwrap_or_default();
        let head = [vec![method, 0x86], field(&[4], path), field(&[1], "a"), len].concat();
        self.send(HEADERS, 4 | u8::from(body.is_none()), 1, &head);
    }

    /// The kind, flags and payload of the next frame. It answers settings and pings.
    async fn next(&mut self) -> io::Result<(u8, u8, Vec<u8>)> {
        let mut head = [0; 9];
        self.0.read_exact(&mut head).await?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        self.0.read_exact(&mut payload).await?;
        match (head[3], head[4]) {
            (SETTINGS, 0) => self.send(SETTINGS, 1, 0, b""),
            (PING, 0) => self.send(PING, 1, 0, &payload),
            _ => {}
        }
        Ok((head[3], head[4], payload))
    }

    /// Reads the response's body, and calls `after_data` with the length of each frame of it.
    async fn body(&mut self, mut after_data: impl AsyncFnMut(&mut Http2, u32)) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        loop {
            if let (DATA, flags, payload) = self.next().await? {
                body.extend(&payload);
                if flags & 1 == 1 {
                    return Ok(body);
                }
                after_data(self, payload.len() as u32).await;
            }
        }
    }

    async fn whole_body(&mut self) -> io::Result<Vec<u8>> {
        self.body(async |_, _| {}).await
    }
}

#[track_caller]
fn assert_stalled((time, result): (Duration, io::Result<()>), most_seconds: u64) {
    assert_eq!(kind(result), ErrorKind::TimedOut);
    assert!((seconds(60)..=seconds(most_seconds)).contains(&time), "dropped after {time:?}");
}

#[test]
fn a_client_that_does_not_take_its_response_is_dropped() {
    // The kernel has all of the smaller one, so there the server has no write that waits.
    for path in ["/large", "/medium"] {
        run_virtual(async {
            let (mut client, server) = serve_one().await;
            client.send(get(path)).await.unwrap();
            assert_stalled(server.await.unwrap(), 75);
            assert_eq!(kind(client.read_to_end(&mut Vec::new()).await), ErrorKind::ConnectionReset);

            let (client, server) = serve_one().await;
            let mut client = Http2::new(client, 1 << 30);
            client.request(path, None);
            assert_stalled(server.await.unwrap(), 75);
        });
    }
    run_virtual(async {
        let (mut client, stream) = UnixStream::pair().unwrap();
        client.send(get("/large")).await.unwrap();
        assert_stalled(timed(serve_connection(stream, service_fn(answer))).await.unwrap(), 75);

        let (mut client, stream) = tokio::io::duplex(1000);
        tokio::io::AsyncWriteExt::write_all(&mut client, get("/large").as_bytes()).await.unwrap();
        assert_stalled(timed(serve_connection(stream, service_fn(answer))).await.unwrap(), 75);
    });
}

#[test]
fn a_stalled_client_gives_its_place_to_the_next() {
    run_virtual(async {
        let site = site(|server| server.max_connections(1).stall_timeout(seconds(8))).await;
        let (mut stalled, mut next, start) = (connect(site.addr).await, connect(site.addr).await, now());
        stalled.send(get("/large")).await.and(next.send(get("/")).await).unwrap();
        response(&mut next).await.unwrap();
        assert!((seconds(8)..=seconds(10)).contains(&(now() - start)));
    });
}

#[test]
fn a_slow_download_goes_on_and_keeps_its_connection_but_a_trickle_does_not() {
    for file in [("/large", LARGE), ("/medium", 200_000)] {
        run_virtual(async {
            let (client, _server) = serve_one().await;
            let mut client = client.into_std().await.unwrap().0;
            download(&mut client, file, seconds(1)).await.unwrap();
            download(&mut client, file, Duration::ZERO).await.unwrap();
            assert_eq!(kind(download(&mut client, file, seconds(10)).await), ErrorKind::ConnectionReset);
        });
    }
}

#[test]
fn a_slow_download_goes_on_through_a_stream_that_hides_the_socket() {
    run_virtual(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = connect(listener.local_addr().unwrap()).await.into_std().await.unwrap().0;
        let hidden = tokio::io::BufReader::new(listener.accept().await.unwrap().0);
        let _server = timed(serve_connection(hidden, service_fn(answer)));
        download(&mut client, ("/large", LARGE), seconds(1)).await.unwrap();
    });
}

#[test]
fn a_ping_that_waits_behind_a_slow_download_does_not_end_it() {
    run_virtual(async {
        let site = site(|server| server).await;
        let (mut client, start) = (Http2::new(connect(site.addr).await, 1 << 30), now());
        client.request("/large", None);
        let body = client.body(async |_, _| sleep(seconds(u64::from(now() - start < seconds(200)))).await).await;
        assert_eq!(body.unwrap().len(), LARGE);
        assert!(timeout(HOUR, client.whole_body()).await.is_err(), "the connection stays");
    });
}

#[test]
fn an_idle_client_that_answers_no_ping_is_dropped() {
    run_virtual(async {
        let (client, server) = serve_one().await;
        let mut client = Http2::new(client, 1 << 30);
        client.request("/", None);
        client.whole_body().await.unwrap();
        assert!((seconds(80)..=seconds(90)).contains(&server.await.unwrap().0));
    });
}

#[test]
fn a_client_that_withholds_its_window_is_dropped_although_it_answers_pings() {
    for (window, each_second, stays) in [(0, 0, false), (1000, 0, false), (10, 10, false), (1000, 1000, true)] {
        run_virtual(async {
            let (client, server) = serve_one().await;
            let mut client = Http2::new(client, window);
            client.request("/medium", None);
            let body = client.body(async |client, len| {
                sleep(seconds(1)).await;
                client.send(PING, 0, 0, b"still up");
                if each_second > 0 {
                    client.send(WINDOW_UPDATE, 0, 1, &len.to_be_bytes());
                }
            });
            assert_eq!(body.await.is_ok(), stays);
            if !stays {
                assert_stalled(server.await.unwrap(), 75);
            }
        });
    }
}

#[test]
fn a_request_that_stops_or_trickles_is_dropped_and_a_slow_one_is_not() {
    let chunked = "POST /count HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n30d40\r\n";
    for (each_second, stays) in [(0, false), (5, false), (1000, true)] {
        run_virtual(async {
            for head in [&post("/count", 200_000), chunked] {
                let (mut client, server) = serve_one().await;
                client.queue(head.as_bytes()).unwrap();
                for _ in 0..200 {
                    _ = client.write_all(&vec![0; each_second]).await;
                    sleep(seconds(1)).await;
                }
                if stays {
                    client.send(if head == chunked { "\r\n0\r\n\r\n" } else { "" }).await.unwrap();
                    assert_eq!(response(&mut client).await.unwrap().1, b"200000");
                } else {
                    assert_stalled(server.await.unwrap(), 75);
                }
            }
            let (client, server) = serve_one().await;
            let mut client = Http2::new(client, 1000);
            client.request("/count", Some(Some(200_000)));
            for second in 1..=200 {
                client.send(DATA, u8::from(second == 200), 1, &vec![0; each_second]);
                sleep(seconds(1)).await;
            }
            match stays {
                true => assert_eq!(client.whole_body().await.unwrap(), b"200000"),
                false => assert_stalled(server.await.unwrap(), 75),
            }
        });
    }
}

#[test]
fn a_handshake_of_http2_that_stops_is_dropped() {
    for sent in ["", "PRI * HT", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        run_virtual(async {
            let (mut client, stream) = loopback_pair().await;
            client.send(sent).await.unwrap();
            let server = serve_connection(stream, service_fn(answer)).stall_timeout(seconds(4));
            let (time, result) = timed(server.configure(|http| *http = http.clone().http2_only())).await.unwrap();
            assert!(kind(result) == ErrorKind::TimedOut && time <= seconds(5), "{time:?}");
        });
    }
}

#[test]
fn a_handler_that_takes_an_hour_keeps_its_client() {
    let expecting = "POST /slow HTTP/1.1\r\nhost: a\r\ncontent-length: 5\r\nexpect: 100-continue\r\n\r\n";
    let upload = post("/slow-count", 1 << 20) + &"x".repeat(1 << 20);
    run_virtual(async {
        for request in [get("/slow"), post("/slow-count", 2) + "hi", upload, expecting.to_owned()] {
            let (mut client, _server) = serve_one().await;
            client.queue(request.as_bytes()).unwrap();
            assert!(response(&mut client).await.unwrap().0.starts_with("HTTP/1.1 200"));
        }
        // Without a window, which it does not need yet.
        let mut client = Http2::new(serve_one().await.0, 0);
        client.request("/slow", None);
        while client.next().await.unwrap().0 != HEADERS {}
    });
}

#[test]
fn a_client_owes_no_body_that_the_handler_has_dropped() {
    run_virtual(async {
        let ignore = async |request: Request<Incoming>| {
            drop(request);
            // This has hyper look for the body once more, and then stop reading.
            sleep(seconds(1)).await;
            sleep(HOUR).await;
            hyper::Result::Ok(Response::new(String::from("done")))
        };
        let (mut client, stream) = loopback_pair().await;
        let _server = timed(serve_connection(stream, service_fn(ignore)));
        client.send(post("/", 2)).await.unwrap();
        sleep(seconds(2)).await;
        client.send("hi").await.unwrap();
        assert_eq!(response(&mut client).await.unwrap().1, b"done");
    });
}

#[test]
fn a_quiet_body_of_no_declared_length_stays_while_its_client_answers_pings() {
    run_virtual(async {
        let mut client = Http2::new(serve_one().await.0, 1000);
        client.request("/count", Some(None));
        assert!(timeout(HOUR, client.whole_body()).await.is_err());
        client.send(DATA, 1, 1, b"end");
        assert_eq!(client.whole_body().await.unwrap(), b"3");

        let (client, server) = serve_one().await;
        let mut deaf = Http2::new(client, 1000);
        deaf.request("/count", Some(None));
        assert!(server.await.unwrap().0 <= seconds(90));
    });
}

#[test]
fn a_response_outlives_a_body_that_was_ignored() {
    for (path, len) in [("/", 4), ("/large", LARGE)] {
        run(async {
            let site = site(|server| server).await;
            let mut client = TcpStream::connect(site.addr).await.unwrap();
            client.queue((post(path, 4 << 20) + &"x".repeat(4 << 20)).as_bytes()).unwrap();
            if len < LARGE {
                client.flush().await.unwrap();
            }
            assert_eq!(response(&mut client).await.unwrap().1.len(), len);
            assert!(client.flush().await.is_ok() && client.recv().await.unwrap().is_none());
        });
    }
}

#[test]
fn what_is_read_after_the_last_response_is_bounded_in_size_and_time() {
    for (piece, pause, most) in [(1 << 20, Duration::ZERO, Duration::ZERO), (1, millis(300), seconds(31))] {
        run_virtual(async {
            let ((mut client, stream), mut sent) = (loopback_pair().await, 0);
            let server = timed(serve_connection(stream, service_fn(answer)));
            client.set_nodelay(true).unwrap();
            client.send(post("/", 1 << 40)).await.unwrap();
            while client.send(vec![0; piece]).await.is_ok() {
                sent += piece;
                sleep(pause).await;
            }
            assert!(server.await.unwrap().0 <= most + seconds(2) && sent < 64 << 20);
        });
    }
}

#[test]
fn a_graceful_shutdown_answers_the_backlog_once_and_within_the_limit() {
    for limit in [1, 100] {
        run(async {
            let successor = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let ask = || {
                let mut client = std::net::TcpStream::connect(successor.local_addr().unwrap()).unwrap();
                io::Write::write_all(&mut client, get("/").as_bytes()).unwrap();
                TcpStream::from_std(client).unwrap()
            };
            let early: Vec<_> = (0..10).map(|_| ask()).collect();
            let server = serve(TcpListener::from_std(successor.try_clone().unwrap()).unwrap(), service_fn(answer));
            let (server, mut late) = (timed(server.max_connections(limit).with_graceful_shutdown(async {})), None);
            for mut client in early {
                let (head, _) = response(&mut client).await.unwrap();
                assert!(head.contains("connection: close\r\n"), "{head}");
                late.get_or_insert_with(ask);
            }
            server.await.unwrap().1.unwrap();
            successor.set_nonblocking(true).unwrap();
            assert_eq!(successor.accept().unwrap().1, late.unwrap().local_addr().unwrap());
        });
    }
}

#[test]
fn at_a_shutdown_a_new_or_idle_connection_gets_a_second_for_a_request() {
    isolated(|| {
        run_virtual(async {
            let site = site(|server| server).await;
            let (new, mut idle, mut silent) =
                (connect(site.addr).await, connect(site.addr).await, connect(site.addr).await);
            let mut http2 = Http2::new(connect(site.addr).await, 1000);
            idle.send(get("/")).await.unwrap();
            response(&mut idle).await.unwrap();
            site.stop.cancel();
            sleep(millis(900)).await;
            assert_eq!(kind(TcpStream::connect(site.addr).await), ErrorKind::ConnectionRefused);
            for mut client in [new, idle] {
                client.send(get("/")).await.unwrap();
                assert!(response(&mut client).await.unwrap().0.contains("connection: close\r\n"));
            }
            while let Ok(frame) = timeout(millis(1), http2.next()).await {
                assert_ne!(frame.unwrap().0, GOAWAY, "a client would give up its first request");
            }
            http2.request("/", None);
            assert_eq!(http2.whole_body().await.unwrap(), b"done");
            assert!(silent.recv().await.unwrap().is_none());
            assert!(site.server.await.unwrap().0 <= seconds(2));
        });
    });
}

#[test]
fn an_idle_http2_client_that_says_nothing_delays_a_shutdown_by_two_seconds_at_most() {
    for has_asked in [false, true] {
        run_virtual(async {
            let site = site(|server| server).await;
            let mut client = Http2::new(connect(site.addr).await, 1000);
            if has_asked {
                client.request("/", None);
            }
            sleep(seconds(10)).await;
            site.stop.cancel();
            assert!(site.server.await.unwrap().0 <= seconds(12));
            while client.next().await.unwrap().0 != GOAWAY {}
        });
    }
}

#[test]
fn a_graceful_shutdown_lets_a_slow_http2_download_end() {
    run_virtual(async {
        let site = site(|server| server).await;
        let mut client = Http2::new(connect(site.addr).await, 1 << 20);
        client.request("/large", None);
        let body = client.body(async |client, len| {
            site.stop.cancel();
            client.send(WINDOW_UPDATE, 0, 1, &len.to_be_bytes());
            sleep(millis(100)).await;
        });
        assert_eq!(body.await.unwrap().len(), LARGE);
        site.server.await.unwrap().1.unwrap();
    });
}

#[test]
fn a_graceful_shutdown_reads_on_while_an_http2_client_works_through_what_it_has_taken() {
    run_virtual(async {
        let site = site(|server| server).await;
        let mut client = Http2::new(connect(site.addr).await, 1000);
        client.request("/", None);
        sleep(seconds(1)).await;
        site.stop.cancel();
        for _ in 0..10 {
            sleep(millis(400)).await;
            client.send(WINDOW_UPDATE, 0, 0, &1u32.to_be_bytes());
            client.1.flush().await.unwrap();
        }
        assert_eq!(client.whole_body().await.unwrap(), b"done");
        assert!(site.server.await.unwrap().0 <= seconds(7));
    });
}

#[test]
fn a_graceful_shutdown_waits_for_an_upload_that_was_answered_early() {
    run_virtual(async {
        let (uploads, (mut client, stream)) = (Log::new(), loopback_pair().await);
        let begun = uploads.clone();
        let accept = move |request: Request<Incoming>| {
            begun.push(spawn(async { request.into_body().frame().await.unwrap() }));
            async { hyper::Result::Ok(Response::new(String::from("accepted"))) }
        };
        let server = timed(serve_connection(stream, service_fn(accept)).with_graceful_shutdown(sleep(seconds(1))));
        client.send(post("/", 2)).await.and(response(&mut client).await).unwrap();
        sleep(seconds(10)).await;
        client.send("hi").await.unwrap();
        assert_eq!(uploads.take().remove(0).await.unwrap().unwrap().into_data().unwrap(), "hi");
        assert!(server.await.unwrap().0 <= seconds(12));
    });
}

#[test]
fn a_version_that_is_turned_off_is_not_spoken() {
    for http2_only in [false, true] {
        run(async {
            let only = |http: &mut hyper_util::server::conn::auto::Builder<_>| {
                *http = if http2_only { http.clone().http2_only() } else { http.clone().http1_only() };
            };
            let site = site(|server| server.configure(only)).await;
            let (mut http1, mut http2) = (connect(site.addr).await, Http2::new(connect(site.addr).await, 1000));
            http1.send(get("/")).await.unwrap();
            http2.request("/", None);
            assert_eq!(response(&mut http1).await.is_ok(), !http2_only);
            assert_eq!(http2.next().await.is_ok(), http2_only);
        });
    }
}
