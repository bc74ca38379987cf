//! hyper's server and client between simulated hosts.

use crate::hosts::{HOUR, ip, settle, simulate};
use crate::support::*;
use axum::{Router, routing::post};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use ringloop::compat::hyper::{Connector, Executor, serve};
use ringloop::net::{TcpListener, TcpStream};
use ringloop::sync::{CancellationToken, Queue};
use ringloop::testing::{Faults, Host, Simulation, history, host, link};
use ringloop::time::{now, sleep, timeout};
use std::error::Error;
use std::rc::Rc;
use std::time::Duration;

const LARGE: usize = 5 << 20;

fn server(stop: &CancellationToken) -> Host {
    let stop = stop.clone();
    host(ip(1), async move |_| {
        let app = Router::new().route("/", post(async |body: Bytes| body).get(async || vec![0; LARGE]));
        serve(TcpListener::bind("0.0.0.0:80").await?, app).with_graceful_shutdown(stop.cancelled()).await
    })
}

async fn echo(client: &Client<Connector, Full<Bytes>>, len: usize) -> Result<(), Box<dyn Error>> {
    let response = client.request(hyper::Request::post("http://10.0.0.1/").body(pattern(len).into())?).await?;
    assert!(response.into_body().collect().await?.to_bytes() == pattern(len));
    Ok(())
}

#[test]
fn requests_come_through_partitions_and_crashes_and_a_seed_repeats() {
    let test = async || {
        let (server, done) = (server(&CancellationToken::new()), Rc::new(Queue::unbounded()));
        for (number, http2) in [(2, false), (3, true)] {
            let done = done.clone();
            host(ip(number), async move |_| {
                let client = Client::builder(Executor::new()).http2_only(http2).build(Connector::new());
                for len in [1, 100_000, 3000].repeat(4) {
                    while !matches!(timeout(Duration::from_secs(1), echo(&client, len)).await, Ok(Ok(()))) {
                        sleep(millis(50)).await;
                    }
                }
                done.try_put(()).map_err(std::io::Error::other)
            });
            link(ip(number), ip(1)).set_latency(millis(10)..millis(30));
        }
        sleep(millis(60)).await;
        link(ip(1), ip(2)).cut();
        sleep(millis(40)).await;
        server.power_cut().await;
        link(ip(1), ip(2)).heal();
        server.restart();
        sleep(millis(150)).await;
        server.restart();
        assert_eq!([done.get().await, done.get().await], [Some(()); 2]);
    };
    let histories = || {
        let mut all = Vec::new();
        let simulation = Simulation::new().seeds(0..3).faults(Faults::harmless()).keep_history(true).time_limit(HOUR);
        with_deadline(|| simulation.run(async || all.push((test().await, history()))));
        all
    };
    let first = histories();
    assert!(first[0] != first[1] && first == histories());
}

#[test]
fn the_wall_clock_changes_no_history() {
    let history_with = |real_pause: Duration| {
        let mut text = String::new();
        let test = async || {
            server(&CancellationToken::new());
            let clients =
                [false, true].map(|http2| Client::builder(Executor::new()).http2_only(http2).build(Connector::new()));
            for _ in 0..2 {
                for client in &clients {
                    echo(client, 1).await.unwrap();
                }
                std::thread::sleep(real_pause);
            }
            text = history();
        };
        with_deadline(|| Simulation::new().seeds(0..1).keep_history(true).run(test));
        text
    };
    assert_eq!(history_with(Duration::ZERO), history_with(Duration::from_secs(1)));
}

/// The server asks the network how much a client has taken.
#[test]
fn a_slow_client_gets_all_and_a_stalled_one_is_given_up_in_virtual_time() {
    Simulation::new().seeds(0..2).run(async || {
        let _server = server(&CancellationToken::new());
        for pause in [Duration::from_secs(2), HOUR] {
            let mut stream = TcpStream::connect((ip(1), 80)).await.unwrap();
            stream.write_all(b"GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").await.unwrap();
            let (mut total, mut room, start) = (0, vec![0; 50_000], now());
            while let Ok(count @ 1..) = stream.read(&mut room).await {
                total += count;
                sleep(pause).await;
            }
            assert!(now() - start > Duration::from_secs(120));
            assert_eq!(total > LARGE, pause < HOUR, "{total}");
        }
    });
}

/// The server asks the network how many connections wait.
#[test]
fn a_graceful_shutdown_serves_the_requests_in_the_backlog() {
    simulate(async || {
        let stop = CancellationToken::new();
        let server = server(&stop);
        settle().await;
        server.pause(millis(10));
        let mut streams = Vec::new();
        for _ in 0..5 {
            streams.push(TcpStream::connect((ip(1), 80)).await.unwrap());
            let request = b"POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nhi";
            streams.last_mut().unwrap().write_all(request).await.unwrap();
        }
        stop.cancel();
        for mut stream in streams {
            let mut response = String::new();
            stream.read_to_string(&mut response).await.unwrap();
            assert!(response.ends_with("\r\n\r\nhi"), "{response}");
        }
        sleep(HOUR).await;
        assert!(!server.is_running());
    });
}
