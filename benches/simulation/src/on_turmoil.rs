//! The exchange on turmoil.

use crate::{Exchange, LATENCY, PORT};
use std::net::IpAddr;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use turmoil::net::{TcpListener, TcpStream, UdpSocket};

pub fn run(exchange: Exchange) {
    for seed in 0..exchange.seeds {
        let mut builder = turmoil::Builder::new();
        builder.rng_seed(seed).simulation_duration(Duration::from_secs(3600));
        let mut simulation = builder.min_message_latency(LATENCY).max_message_latency(LATENCY).build();
        simulation.host("server", move || serve(exchange));
        let server = simulation.lookup("server");
        for number in 0..exchange.clients {
            simulation.client(format!("client-{number}"), ask(exchange, server));
        }
        simulation.run().unwrap();
    }
}

async fn serve(Exchange { is_tcp, len, .. }: Exchange) -> turmoil::Result {
    let mut message = vec![0; len];
    if !is_tcp {
        let socket = UdpSocket::bind(("0.0.0.0", PORT)).await?;
        loop {
            let (_, peer) = socket.recv_from(&mut message).await?;
            socket.send_to(&message, peer).await?;
        }
    }
    let listener = TcpListener::bind(("0.0.0.0", PORT)).await?;
    loop {
        let ((mut stream, _), mut message) = (listener.accept().await?, message.clone());
        tokio::task::spawn_local(async move {
            while stream.read_exact(&mut message).await.is_ok() && stream.write_all(&message).await.is_ok() {}
        });
    }
}

async fn ask(Exchange { is_tcp, len, round_trips, .. }: Exchange, server: IpAddr) -> turmoil::Result {
    let (question, mut answer) = (vec![7; len], vec![0; len]);
    if is_tcp {
        let mut stream = TcpStream::connect((server, PORT)).await?;
        for _ in 0..round_trips {
            stream.write_all(&question).await?;
            stream.read_exact(&mut answer).await?;
        }
    } else {
        let socket = UdpSocket::bind("0.0.0.0:0").await?;
        for _ in 0..round_trips {
            socket.send_to(&question, (server, PORT)).await?;
            socket.recv_from(&mut answer).await?;
        }
    }
    assert!(answer == question);
    Ok(())
}
