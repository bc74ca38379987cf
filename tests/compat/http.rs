use crate::support::*;
use axum::{Router, routing::get};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::client::legacy::Client;
use ringloop::compat::SendWrapper;
use ringloop::compat::hyper::{Connector, Executor, Io, serve};
use ringloop::net::{TcpListener, TcpStream};
use ringloop::spawn;
use ringloop::sync::CancellationToken;
use std::convert::Infallible;
use std::net::SocketAddr;

async fn bound() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    (listener, addr)
}

async fn fetch(addr: SocketAddr, http2: bool) -> Result<Bytes, Box<dyn std::error::Error>> {
    let client = Client::builder(Executor::new()).http2_only(http2).build::<_, Full<Bytes>>(Connector::new());
    Ok(client.get(format!("http://{addr}/").parse()?).await?.into_body().collect().await?.to_bytes())
}

#[test]
fn an_axum_handler_awaits_a_file_over_both_versions() {
    run(async {
        let (file, (listener, addr)) = (tempfile::NamedTempFile::new().unwrap(), bound().await);
        std::fs::write(&file, pattern(3 << 20)).unwrap();
        let path = file.path().to_owned();
        let handler = move || SendWrapper::new(async move { ringloop::fs::read(path).await.unwrap() });
        spawn(serve(listener, Router::new().route("/", get(handler))).into_future());
        for http2 in [false, true] {
            assert!(fetch(addr, http2).await.unwrap() == pattern(3 << 20));
        }
    });
}

#[test]
fn a_dump_gives_each_task_of_a_server_its_line_and_client_and_each_of_a_client_a_line() {
    for (http2, tasks_of_connection) in [(false, 1), (true, 2)] {
        run_with(ringloop::IoLoop::builder().debug(true).slow_callback_duration(DEADLINE), async {
            let ((listener, addr), asked) = (bound().await, CancellationToken::new());
            let tell = asked.clone();
            let service = service_fn(move |_: Request<Incoming>| {
                tell.cancel();
                std::future::pending::<Result<Response<String>, Infallible>>()
            });
            let (server, line) = (serve(listener, service), line!());
            spawn(server.into_future());
            spawn(fetch(addr, http2));
            asked.cancelled().await;
            let tasks = ringloop::Handle::current().dump_tasks();
            assert!(tasks.iter().all(|task| task.location().unwrap().file() == file!()), "{tasks:#?}");
            let serving =
                tasks.iter().filter(|task| task.client().is_some_and(|client| client.starts_with("127.0.0.1:")));
            let lines: Vec<_> = serving.map(|task| task.location().unwrap().line()).collect();
            assert_eq!(lines, vec![line; tasks_of_connection]);
        });
    }
}

#[test]
fn a_graceful_shutdown_finishes_requests_closes_idle_connections_and_can_time_out() {
    for (http2, finishes) in [(false, true), (true, true), (false, false)] {
        run_virtual(async {
            let ((listener, addr), stop) = (bound().await, CancellationToken::new());
            let asked = stop.clone();
            let service = service_fn(move |_: Request<Incoming>| {
                asked.cancel();
                async move {
                    ringloop::time::sleep(millis(if finishes { 10 } else { 10_000 })).await;
                    Ok::<_, Infallible>(Response::new(Full::new(Bytes::from("done"))))
                }
            });
            let mut idle = TcpStream::connect(addr).await.unwrap();
            let server =
                serve(listener, service).with_graceful_shutdown(stop.cancelled()).shutdown_timeout(millis(5000));
            let (served, fetched) = ringloop::join!(server, fetch(addr, http2));
            assert_eq!((served.is_ok(), fetched.ok()), (finishes, finishes.then(|| "done".into())));
            assert!(idle.recv().await.unwrap().is_none() && TcpListener::bind(addr).await.is_ok());
        });
    }
}

#[test]
fn an_upgraded_connection_keeps_the_bytes_that_came_with_the_request() {
    run(async {
        let (listener, addr) = bound().await;
        let service = service_fn(async |request: Request<Incoming>| {
            spawn(async {
                let (mut reader, mut writer) = tokio::io::split(Io::new(hyper::upgrade::on(request).await.unwrap()));
                tokio::io::copy(&mut reader, &mut writer).await.unwrap();
            });
            Response::builder().status(101).header("upgrade", "echo").body(Full::<Bytes>::default())
        });
        spawn(serve(listener, service).into_future());
        let (mut client, mut text) = (TcpStream::connect(addr).await.unwrap(), String::new());
        client.send("GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\nearly\n").await.unwrap();
        while !text.ends_with("\r\n\r\nearly\n") {
            assert!(client.read_line(&mut text).await.unwrap() > 0, "{text}");
        }
    });
}

#[test]
fn a_client_that_never_finishes_its_request_is_dropped() {
    for sent in ["GET / HTTP/1.1\r\n", "", "PRI * HT"] {
        run_virtual(async {
            let (listener, addr) = bound().await;
            spawn(serve(listener, Router::new()).into_future());
            let mut client = TcpStream::connect(addr).await.unwrap();
            client.send(sent).await.unwrap();
            let ended = ringloop::time::timeout(millis(100_000), client.read_to_end(&mut Vec::new())).await;
            assert!(ended.is_ok(), "after {sent:?}");
        });
    }
}
