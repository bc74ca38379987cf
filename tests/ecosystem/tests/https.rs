//! `Serve::tls`, against a rustls client, which fails a read that ends without `close_notify`.

mod support;

use axum::extract::ConnectInfo;
use axum::{Extension, Router, body::Body, routing::get};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use ringloop::compat::hyper::{ConnectionInfo, Executor, Io, Serve, serve, serve_connection};
use ringloop::net::TcpStream;
use ringloop::sync::CancellationToken;
use ringloop::{Handle, IoLoop, Task, spawn};
use rustls::{ClientConfig, ServerConfig};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use support::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsConnector, client::TlsStream};

const GET: &str = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";

fn run(test: impl Future<Output = ()>) {
    run_with(IoLoop::builder(), test);
}

fn run_virtual(test: impl Future<Output = ()>) {
    run_with(IoLoop::builder().virtual_time(true), test);
}

fn app() -> Router {
    let broken = async || {
        Body::from_stream(stream::iter([Ok("half")]).chain(stream::once(async {
            ringloop::time::sleep(Duration::from_millis(1)).await;
            Err(io::Error::other("the disk is gone"))
        })))
    };
    let upgrade = async |request: axum::extract::Request| {
        spawn(async {
            let mut upgraded = Io::new(hyper::upgrade::on(request).await.unwrap());
            upgraded.write_all(b"upgraded").await.unwrap();
        });
        (hyper::StatusCode::SWITCHING_PROTOCOLS, [("upgrade", "word")])
    };
    Router::new()
        .route("/", get(async || "hello").post(async |body: Bytes| body))
        .route("/peer", get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string()))
        .route("/large", get(async || Bytes::from_static(&[0; 16 << 20])).post(async || "ignored"))
        .route("/pieces", get(async || Body::from_stream(stream::repeat(&[0; 900][..]).map(io::Result::Ok))))
        .route("/info", get(async |Extension(info): Extension<ConnectionInfo>| describe(&info)))
        .route("/broken", get(broken))
        .route("/upgrade", get(upgrade))
}

fn describe(info: &ConnectionInfo) -> String {
    let protocol = info.alpn_protocol().map(String::from_utf8_lossy);
    let is_known = info.peer_certificates().map(|chain| chain == [certify().0]);
    format!("{:?} {protocol:?} {is_known:?} {}", info.server_name(), info.peer_addr().is_some())
}

fn configs() -> (ServerConfig, ClientConfig) {
    let (certificate, key) = certify();
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, which these tests do not need")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let server = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions().unwrap();
    let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let client = client.with_root_certificates(trusting(certificate.clone())).with_no_client_auth();
    (server.with_no_client_auth().with_single_cert(vec![certificate], key).unwrap(), client)
}

struct Site {
    addr: SocketAddr,
    client: ClientConfig,
    server: Task<io::Result<()>>,
    stop: CancellationToken,
}

impl Site {
    async fn start(set_up: impl FnOnce(Serve<'static>, ServerConfig) -> Serve<'static>) -> Site {
        let ((listener, addr), (config, client), stop) = (listen().await, configs(), CancellationToken::new());
        let stopped = stop.clone();
        let server = serve(listener, app().into_make_service_with_connect_info::<SocketAddr>())
            .with_graceful_shutdown(async move { stopped.cancelled().await });
        Site { addr, client, server: spawn(set_up(server, config).into_future()), stop }
    }

    async fn with_defaults() -> Site {
        Site::start(|server, config| server.tls(config.into())).await
    }

    async fn connect(&self, protocols: &[&str]) -> io::Result<TlsStream<TcpStream>> {
        connect(self.addr, self.client.clone(), protocols).await
    }

    /// Sends `request`, and reads until the server closes.
    async fn exchange(&self, request: &str) -> io::Result<String> {
        let mut stream = self.connect(&[]).await?;
        stream.write_all(request.as_bytes()).await?;
        read_all(stream).await
    }
}

async fn connect(addr: SocketAddr, mut config: ClientConfig, protocols: &[&str]) -> io::Result<TlsStream<TcpStream>> {
    config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
    TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), TcpStream::connect(addr).await?).await
}

async fn read_all(mut stream: TlsStream<TcpStream>) -> io::Result<String> {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.map(|_| text)
}

fn agreed(stream: &TlsStream<TcpStream>) -> &str {
    str::from_utf8(stream.get_ref().1.alpn_protocol().unwrap_or_default()).unwrap()
}

#[test]
fn alpn_offers_what_the_server_speaks_unless_the_user_has_chosen() {
    run(async {
        let site = Site::with_defaults().await;
        for (offered, expected) in [(&["http/1.1", "h2"][..], "h2"), (&["http/1.1"], "http/1.1"), (&[], "")] {
            assert_eq!(agreed(&site.connect(offered).await.unwrap()), expected);
        }
        let refusal = site.connect(&["imap"]).await.unwrap_err().to_string();
        assert!(refusal.contains("NoApplicationProtocol"), "{refusal}");

        let chosen = Site::start(|server, mut config| {
            config.alpn_protocols = vec![b"http/1.1".to_vec()];
            server.tls(config.into())
        });
        let http1_only =
            Site::start(|server, config| server.tls(config.into()).configure(|http| *http = http.clone().http1_only()));
        for site in [chosen.await, http1_only.await] {
            assert_eq!(agreed(&site.connect(&["h2", "http/1.1"]).await.unwrap()), "http/1.1");
        }
    });
}

#[test]
fn http2_carries_a_large_body_and_the_handler_knows_the_peer() {
    run(async {
        let stream = Site::with_defaults().await.connect(&["h2"]).await.unwrap();
        let address = stream.get_ref().0.local_addr().unwrap();
        let (mut client, connection) =
            hyper::client::conn::http2::handshake(Executor::new(), Io::new(stream)).await.unwrap();
        spawn(connection);
        let large = Bytes::from("0123456789".repeat(150_000));
        for (method, path, body, expected) in
            [("POST", "/", large.clone(), large), ("GET", "/peer", Bytes::new(), address.to_string().into())]
        {
            let request = hyper::Request::builder().method(method).uri(format!("https://localhost{path}"));
            let response = client.send_request(request.body(Full::new(body)).unwrap()).await.unwrap();
            assert!(response.into_body().collect().await.unwrap().to_bytes() == expected);
        }
    });
}

#[test]
fn stalled_and_broken_handshakes_hold_up_nobody_and_are_dropped_in_time() {
    for limit in [None, Some(Duration::from_secs(3))] {
        run_virtual(async {
            let site = Site::start(|server, config| match limit {
                Some(limit) => server.tls_handshake_timeout(limit).tls(config.into()),
                None => server.tls(config.into()),
            })
            .await;
            let start = ringloop::time::now();
            let mut stalled = TcpStream::connect(site.addr).await.unwrap();
            stalled.write_all(b"\x16\x03\x01").await.unwrap();
            let (mut plain, mut alert) = (TcpStream::connect(site.addr).await.unwrap(), Vec::new());
            plain.send(GET).await.and(plain.read_to_end(&mut alert).await).unwrap();
            assert_eq!(alert[0], 21, "the type of an alert record");
            assert!(site.exchange("GET / HTTP/1.0\r\n\r\n").await.unwrap().ends_with("hello"));
            assert_eq!(ringloop::time::now(), start);

            assert!(stalled.recv().await.unwrap().is_none());
            assert_eq!(ringloop::time::now() - start, limit.unwrap_or(Duration::from_secs(10)));
        });
    }
}

#[test]
fn a_connection_that_is_idle_too_long_or_was_upgraded_ends_with_close_notify() {
    run_virtual(async {
        let site = Site::with_defaults().await;
        assert_eq!(site.exchange("").await.unwrap(), "");
        assert!(site.exchange(GET).await.unwrap().ends_with("hello"));
        let upgrade = "GET /upgrade HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: word\r\n\r\n";
        assert!(site.exchange(upgrade).await.unwrap().ends_with("upgraded"));
    });
}

#[test]
fn a_graceful_shutdown_sends_close_notify_and_gives_a_handshake_one_second() {
    run_virtual(async {
        let (site, start) = (Site::with_defaults().await, ringloop::time::now());
        let _stalled = TcpStream::connect(site.addr).await.unwrap();
        let (silent, mut served) = (site.connect(&[]).await.unwrap(), site.connect(&[]).await.unwrap());
        served.write_all(GET.as_bytes()).await.and(served.read_u8().await).unwrap();
        site.stop.cancel();
        site.server.await.unwrap().unwrap();
        assert_eq!(ringloop::time::now() - start, Duration::from_secs(1));
        assert!(read_all(silent).await.unwrap().is_empty() && read_all(served).await.unwrap().ends_with("hello"));
    });
}

#[test]
fn a_response_that_is_cut_short_does_not_end_cleanly() {
    run(async {
        let (reports, reported) = std::sync::mpsc::channel();
        Handle::current().set_error_handler(move |error| _ = reports.send(error.to_string()));
        // In HTTP/1.0 only the close marks the end of this body.
        let result = Site::with_defaults().await.exchange("GET /broken HTTP/1.0\r\n\r\n").await;
        assert_eq!(result.unwrap_err().kind(), ErrorKind::UnexpectedEof);
        assert!(reported.try_recv().unwrap().ends_with("the disk is gone"));
    });
}

#[test]
fn a_client_that_closes_with_its_request_gets_the_answer() {
    run(async {
        let mut stream = Site::with_defaults().await.connect(&[]).await.unwrap();
        stream.write_all(GET.as_bytes()).await.and(stream.shutdown().await).unwrap();
        assert!(read_all(stream).await.unwrap().ends_with("hello"));
    });
}

#[test]
fn the_responses_of_one_turn_leave_together() {
    run(async {
        const REQUESTS: usize = 100;
        let mut stream = Site::with_defaults().await.connect(&[]).await.unwrap();
        let (turns, mut replies) = (Handle::current().stats().turns(), Vec::new());
        stream.write_all(GET.repeat(REQUESTS).as_bytes()).await.unwrap();
        while str::from_utf8(&replies).unwrap().matches("hello").count() < REQUESTS {
            assert!(stream.read_buf(&mut replies).await.unwrap() > 0);
        }
        // A flush that waited for its send would take a turn for each response.
        let turns = Handle::current().stats().turns() - turns;
        assert!(turns < REQUESTS as u64 / 2, "{turns} turns");
    });
}

#[test]
fn one_connection_can_be_served_with_tls_and_its_caller_gets_the_handshakes_error() {
    run_virtual(async {
        let ((listener, addr), (config, client)) = (listen().await, configs());
        let config = Arc::new(config);
        let serve_next = async || serve_connection(listener.accept().await?.0, app()).tls(config.clone()).await;
        let (served, reply) = ringloop::join!(serve_next(), async {
            let mut stream = connect(addr, client, &["http/1.0"]).await?;
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
            read_all(stream).await
        });
        assert!(served.is_ok() && reply.unwrap().ends_with("hello"));
        let _stalled = TcpStream::connect(addr).await.unwrap();
        assert_eq!(serve_next().await.unwrap_err().kind(), ErrorKind::TimedOut);
    });
}

#[test]
fn a_handler_learns_the_name_the_protocol_and_the_clients_certificates() {
    run(async {
        let ((certificate, key), provider) = (certify(), configs().0.crypto_provider().clone());
        let roots = Arc::new(trusting(certificate.clone()));
        let verifier = rustls::server::WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let server =
            ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions().unwrap();
        let server = server.with_client_cert_verifier(verifier.build().unwrap());
        let server = server.with_single_cert(vec![certificate.clone()], key.clone_key()).unwrap();
        let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let client = client.with_root_certificates(roots).with_client_auth_cert(vec![certificate], key).unwrap();

        let site = Site::start(|serve, _| serve.tls(server.into()).connection_info(true)).await;
        let mut stream = connect(site.addr, client, &["http/1.0"]).await.unwrap();
        stream.write_all(b"GET /info HTTP/1.0\r\n\r\n").await.unwrap();
        let reply = read_all(stream).await.unwrap();
        assert!(reply.ends_with(r#"Some("localhost") Some("http/1.0") Some(true) true"#), "{reply}");

        // In TLS 1.3 a client without one has sent its request before it is refused.
        let refusal = site.exchange(&GET.repeat(10_000)).await.unwrap_err().to_string();
        assert!(refusal.contains("CertificateRequired"), "{refusal}");
    });
}

#[test]
fn a_client_that_stalls_is_dropped_and_one_that_is_still_sending_gets_its_answer() {
    run_virtual(async {
        let site = Site::start(|server, config| server.tls(config.into()).max_connections(1)).await;
        let (mut stalled, start) = (site.connect(&[]).await.unwrap(), ringloop::time::now());
        stalled.write_all(b"GET /large HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
        site.connect(&[]).await.unwrap();
        assert!((60..=75).contains(&(ringloop::time::now() - start).as_secs()));
    });
    run(async {
        let upload =
            format!("POST /large HTTP/1.1\r\nhost: a\r\ncontent-length: 8000000\r\n\r\n{}", "x".repeat(8_000_000));
        assert!(Site::with_defaults().await.exchange(&upload).await.unwrap().ends_with("ignored"));
    });
}

#[test]
fn a_stalled_client_of_a_shared_body_takes_little_memory() {
    const CLIENTS: usize = 20;
    let window = (1u32 << 30).to_be_bytes();
    let http2 = |path: &str| {
        let settings = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04"[..], &window].concat();
        let head = [&[0x82, 0x86, 4, path.len() as u8], path.as_bytes(), b"\x01\x01a"].concat();
        [&settings[..], b"\0\0\x04\x08\0\0\0\0\0", &window, &[0, 0, head.len() as u8, 1, 5, 0, 0, 0, 1], &head].concat()
    };
    let http1 = |path: &str| format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n").into_bytes();
    for request in [http1("/large"), http2("/large"), http1("/pieces")] {
        for is_secured in [false, true] {
            run_virtual(async {
                let site =
                    Site::start(|server, config| if is_secured { server.tls(config.into()) } else { server }).await;
                let (mut clients, mut before) = (Vec::new(), 0);
                // The first pays for what all share.
                while clients.len() <= CLIENTS {
                    let stream = if is_secured {
                        let mut stream = site.connect(&[]).await.unwrap();
                        stream.write_all(&request).await.unwrap();
                        stream.into_inner().0
                    } else {
                        let mut stream = TcpStream::connect(site.addr).await.unwrap();
                        stream.write_all(&request).await.map(|()| stream).unwrap()
                    };
                    clients.push(stream.into_std().await.unwrap().0);
                    ringloop::time::sleep(Duration::from_secs(1)).await;
                    if clients.len() == 1 {
                        before = HELD.get();
                    }
                }
                let each = (HELD.get() - before) / CLIENTS as isize;
                assert!(Handle::current().stats().bytes_out() > CLIENTS as u64 * 100_000);
                assert!(each < 64 * 1024, "{each} bytes, with TLS {is_secured}, for {}", request.escape_ascii());
                drop(clients);
                ringloop::time::sleep(Duration::from_secs(1)).await;
            });
        }
    }
}

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: both methods only pass their arguments on to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}
