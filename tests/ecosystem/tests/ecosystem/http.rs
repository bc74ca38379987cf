use crate::{command, listen, run, stdout};
use axum::{Router, routing::get};
use futures_util::{SinkExt, StreamExt};
use http_body_util::Empty;
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use ringloop::compat::SendWrapper;
use ringloop::compat::hyper::{Io, serve};
use ringloop::net::{TcpStream, UnixListener};
use ringloop::spawn;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{Message, handshake::derive_accept_key, protocol::Role};

pub fn app() -> Router {
    let manifest = || SendWrapper::new(async { ringloop::fs::read("Cargo.toml").await.unwrap() });
    Router::new().route("/", get(async || "hello").post(async |body: Bytes| body)).route("/manifest", get(manifest))
}

#[test]
fn axum_answers_curl_and_h2load() {
    run(async {
        let ((listener, addr), folder) = (listen().await, tempfile::tempdir().unwrap());
        let (socket, upload, body) =
            (folder.path().join("socket"), folder.path().join("upload"), "0123456789".repeat(150_000));
        spawn(serve(listener, app()).into_future());
        spawn(serve(UnixListener::bind(&socket).unwrap(), app()).into_future());
        std::fs::write(&upload, &body).unwrap();
        let curl = async |arguments: String| stdout(&mut command(&format!("curl -sSf --noproxy * {arguments}"))).await;
        for (flag, version) in [("--http1.1", "1.1"), ("--http2-prior-knowledge", "2")] {
            assert_eq!(curl(format!("{flag} -w /%{{http_version}} http://{addr}/")).await, format!("hello/{version}"));
            assert_eq!(curl(format!("{flag} http://{addr}/manifest")).await, include_str!("../../Cargo.toml"));
            assert!(curl(format!("{flag} --data-binary @{} http://{addr}/", upload.display())).await == body);
        }
        assert_eq!(curl(format!("--unix-socket {} http://localhost/", socket.display())).await, "hello");
        for flags in ["-m 16", "--h1 -m 4"] {
            let report = stdout(&mut command(&format!("h2load -n 2000 -c 8 {flags} http://{addr}/"))).await;
            assert!(report.contains("2000 succeeded, 0 failed"), "{report}");
        }
    });
}

#[test]
fn a_websocket_echoes_after_an_upgrade() {
    run(async {
        let (listener, addr) = listen().await;
        let service = service_fn(async |request: Request<Incoming>| {
            let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
            spawn(async {
                let upgraded = Io::new(hyper::upgrade::on(request).await.unwrap());
                let mut socket = WebSocketStream::from_raw_socket(upgraded, Role::Server, None).await;
                while let Some(message) = socket.next().await.map(Result::unwrap) {
                    if !message.is_close() {
                        socket.send(message).await.unwrap();
                    }
                }
            });
            let response =
                Response::builder().status(101).header("connection", "upgrade").header("upgrade", "websocket");
            response.header("sec-websocket-accept", accept).body(Empty::<Bytes>::new())
        });
        spawn(serve(listener, service).into_future());
        let stream = TcpStream::connect(addr).await.unwrap();
        let (mut socket, _) = tokio_tungstenite::client_async(format!("ws://{addr}/"), stream).await.unwrap();
        for message in [Message::text("hello"), Message::binary(vec![7; 2 << 20])] {
            socket.send(message.clone()).await.unwrap();
            assert!(socket.next().await.unwrap().unwrap() == message);
        }
        socket.close(None).await.unwrap();
        assert!(socket.next().await.unwrap().unwrap().is_close());
    });
}
