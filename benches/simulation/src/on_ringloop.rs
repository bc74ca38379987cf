//! The exchange on ringloop's simulator.

use crate::{Exchange, LATENCY, PORT};
use ringloop::net::{TcpListener, TcpStream, UdpSocket};
use ringloop::sync::Queue;
use ringloop::testing::{Simulation, host, link};
use std::io;
use std::net::IpAddr;
use std::rc::Rc;

pub fn run(exchange: Exchange) {
    Simulation::new().seeds(0..exchange.seeds).run(async || {
        let server = host([10, 0, 1, 0].into(), async move |_| serve(exchange).await).ip();
        let finished = Rc::new(Queue::unbounded());
        for number in 1..=exchange.clients {
            let finished = finished.clone();
            let client = host([10, 0, 0, number].into(), async move |_| {
                ask(exchange, server).await?;
                finished.try_put(()).map_err(io::Error::other)
            });
            link(client.ip(), server).set_latency(LATENCY..LATENCY);
            link(server, client.ip()).set_latency(LATENCY..LATENCY);
        }
        for _ in 0..exchange.clients {
            finished.get().await;
        }
    });
}

async fn serve(Exchange { is_tcp, len, .. }: Exchange) -> io::Result<()> {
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
        ringloop::spawn(async move {
            while stream.read_exact(&mut message).await.is_ok() && stream.write_all(&message).await.is_ok() {}
        });
    }
}

async fn ask(Exchange { is_tcp, len, round_trips, .. }: Exchange, server: IpAddr) -> io::Result<()> {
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
