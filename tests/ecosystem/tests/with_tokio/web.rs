//! axum and tower-http on ringloop's sockets, with reqwest as the client.

use crate::run;
use crate::support::*;
use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::{Router, http::StatusCode, routing::get};
use futures_util::{SinkExt, StreamExt, stream};
use ringloop::compat::hyper::serve;
use ringloop::net::TcpStream;
use ringloop::spawn;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::sync::{broadcast, oneshot};
use tokio_tungstenite::tungstenite::Message;
use tower_http::timeout::TimeoutLayer;

async fn start(app: Router) -> SocketAddr {
    let (listener, addr) = listen().await;
    spawn(serve(listener, app).into_future());
    addr
}

/// By name, so that reqwest's resolver runs on tokio's blocking pool.
async fn fetch(addr: SocketAddr, path: &str) -> reqwest::Response {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    client.get(format!("http://localhost:{}{path}", addr.port())).send().await.unwrap()
}

#[test]
fn a_handler_calls_another_service_with_reqwest() {
    run(async {
        let inner = start(Router::new().route("/", get(async || "word ".repeat(200_000)))).await;
        let relay = async move || fetch(inner, "/").await.text().await.unwrap().to_uppercase();
        let outer = start(Router::new().route("/", get(relay))).await;
        assert!(fetch(outer, "/").await.text().await.unwrap() == "WORD ".repeat(200_000));
    });
}

#[test]
fn tower_https_timeout_ends_a_request_that_hangs() {
    run(async {
        let timeout = TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_millis(20));
        let app = Router::new().route("/", get(async || ())).route("/hang", get(std::future::pending::<()>));
        let addr = start(app.layer(timeout)).await;
        assert_eq!(fetch(addr, "/hang").await.status(), StatusCode::GATEWAY_TIMEOUT);
        assert_eq!(fetch(addr, "/").await.status(), StatusCode::OK);
    });
}

#[test]
fn axums_websocket_echoes_and_a_shutdown_waits_for_it() {
    run(async {
        let echo = async |mut socket: WebSocket| {
            while let Some(Ok(message)) = socket.recv().await {
                _ = socket.send(message).await;
            }
        };
        let app = Router::new().route("/", get(async move |request: WebSocketUpgrade| request.on_upgrade(echo)));
        let ((listener, addr), (stop, stopped)) = (listen().await, oneshot::channel());
        let server = spawn(serve(listener, app).with_graceful_shutdown(stopped).wait_for_upgraded(true).into_future());
        let stream = TcpStream::connect(addr).await.unwrap();
        let (mut socket, _) = tokio_tungstenite::client_async(format!("ws://{addr}/"), stream).await.unwrap();
        stop.send(()).unwrap();
        for message in [Message::text("hello"), Message::binary(vec![7; 2 << 20])] {
            socket.send(message.clone()).await.unwrap();
            assert!(socket.next().await.unwrap().unwrap() == message);
        }
        assert!(!server.done());
        socket.close(None).await.unwrap();
        server.await.unwrap().unwrap();
    });
}

#[test]
fn server_sent_events_and_keep_alives_arrive_as_they_happen() {
    run(async {
        let news = broadcast::Sender::<String>::new(1);
        let source = news.clone();
        let events = async move || {
            let events = stream::unfold(source.subscribe(), async |mut news| {
                Some((Ok::<_, Infallible>(Event::default().data(news.recv().await.ok()?)), news))
            });
            Sse::new(events).keep_alive(KeepAlive::new().interval(Duration::from_millis(10)).text("still here"))
        };
        let mut response = fetch(start(Router::new().route("/", get(events))).await, "/").await;
        let mut wait_for = async |expected: &str| {
            let mut text = String::new();
            while !text.contains(expected) {
                text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
            }
        };
        for number in 0..3 {
            news.send(number.to_string()).unwrap();
            wait_for(&format!("data: {number}\n\n")).await;
            wait_for(": still here\n\n").await;
        }
    });
}

/// The closure does not name its request's type, which must still be inferred beside the services that make services.
#[test]
fn a_tower_closure_needs_no_annotation() {
    run(async {
        let (listener, addr) = listen().await;
        let service = tower::service_fn(|_| async { Ok::<_, Infallible>(hyper::Response::new("hello".to_owned())) });
        spawn(serve(listener, service).into_future());
        assert_eq!(fetch(addr, "/").await.text().await.unwrap(), "hello");
    });
}
