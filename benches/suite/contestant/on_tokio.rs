//! tokio's current-thread runtime. Each program turns on only the drivers that it needs.

use super::files::{Reads, aligned_block};
use super::{BULK_PIECE, DOWNLOAD, END_OF_BURST, READ_SIZE, Role, Runtime, SUBSCRIBE};
use crate::suite::Player;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UdpSocket, UnixListener};

pub const PLAYER: Player = Player { name: "tokio", plays: |role| !role.is_axum(), play };
/// With one buffer for all connections, which readiness-based I/O allows.
pub const SHARED: Player = Player { name: "tokio-shared", plays: Role::is_echo, play: |_| serve(false, echo_shared) };
/// Gathers by hand the lines that have arrived together, and writes them to each subscriber at once.
pub const BATCHING: Player = Player {
    name: "tokio-batching",
    plays: |role| matches!(role, Role::FanOut),
    play: |_| runtime(false)?.block_on(fan_out(true)),
};

pub struct Tokio;

impl Runtime for Tokio {
    type Listener = TcpListener;
    type Stream = TcpStream;

    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future {
        tokio::task::spawn_local(task)
    }

    fn sleep(time: Duration) -> impl Future {
        tokio::time::sleep(time)
    }

    async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        tokio::time::timeout(limit, future).await.ok()
    }

    fn adopt(listener: std::net::TcpListener) -> io::Result<TcpListener> {
        listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener))
    }

    async fn accept(listener: &TcpListener) -> io::Result<TcpStream> {
        Ok(listener.accept().await?.0)
    }

    async fn read(stream: &mut TcpStream) -> io::Result<usize> {
        stream.read(&mut [0; 1024]).await
    }

    // One trip to the blocking pool, where `tokio::fs` would take two.
    async fn read_blocks(mut reads: Reads) -> io::Result<()> {
        let mut state = (reads.open()?, aligned_block());
        while let Some(offset) = reads.next_offset() {
            let read = move || state.0.read_exact_at(&mut state.1.0[state.1.1.clone()], offset).map(|()| state);
            state = tokio::task::spawn_blocking(read).await??;
            reads.check(&state.1.0[state.1.1.clone()]);
        }
        Ok(())
    }
}

async fn echo(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let mut buf = Vec::with_capacity(READ_SIZE);
    while stream.read_buf(&mut buf).await? > 0 {
        stream.write_all(&buf).await?;
        buf.clear();
    }
    Ok(())
}

async fn echo_shared(mut stream: TcpStream) -> io::Result<()> {
    thread_local!(static SHARED: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_SIZE]));
    loop {
        let unsent = poll_fn(|cx| {
            SHARED.with_borrow_mut(|shared| {
                let mut buf = ReadBuf::new(shared);
                ready!(Pin::new(&mut stream).poll_read(cx, &mut buf))?;
                let got = buf.filled();
                // A real write error comes up again in `write_all`.
                let unsent = (!got.is_empty()).then(|| got[stream.try_write(got).unwrap_or(0)..].to_vec());
                Poll::Ready(io::Result::Ok(unsent))
            })
        });
        let Some(unsent) = unsent.await? else { return Ok(()) };
        stream.write_all(&unsent).await?;
    }
}

/// Flushes only when no further request is waiting, so that a pipeline's replies leave together.
async fn echo_lines(mut stream: TcpStream) -> io::Result<()> {
    let (reader, writer) = stream.split();
    let (mut reader, mut writer, mut line) = (BufReader::new(reader), BufWriter::new(writer), String::new());
    while reader.read_line(&mut line).await? > 0 {
        writer.write_all(line.as_bytes()).await?;
        if reader.buffer().is_empty() {
            writer.flush().await?;
        }
        line.clear();
    }
    Ok(())
}

async fn download_or_echo(mut stream: TcpStream) -> io::Result<()> {
    let first = stream.read_u8().await?;
    stream.write_u8(first).await?;
    if first != DOWNLOAD {
        return echo(stream).await;
    }
    let piece = vec![1; BULK_PIECE];
    loop {
        stream.write_all(&piece).await?;
    }
}

/// Takes subscribers until the publisher comes, and then writes each of its lines to each of them.
async fn fan_out(gathers: bool) -> io::Result<()> {
    let (listener, mut subscribers) = (Tokio::adopt(super::listen()?)?, Vec::new());
    let mut publisher = loop {
        let mut stream = listener.accept().await?.0;
        let wish = stream.read_u8().await?;
        stream.write_u8(wish).await?;
        if wish == SUBSCRIBE { subscribers.push(stream) } else { break BufReader::new(stream) }
    };
    let mut lines = String::new();
    while publisher.read_line(&mut lines).await? > 0 {
        if !gathers || publisher.buffer().is_empty() {
            for subscriber in &mut subscribers {
                subscriber.write_all(lines.as_bytes()).await?;
            }
            lines.clear();
        }
    }
    Ok(())
}

async fn serve_datagrams(only_counts: bool) -> io::Result<()> {
    let (socket, mut buf, mut count) = (super::listen_udp()?, vec![0; READ_SIZE], 0u32);
    let socket = socket.set_nonblocking(true).and_then(|()| UdpSocket::from_std(socket))?;
    loop {
        let (len, sender) = socket.recv_from(&mut buf).await?;
        count = count.wrapping_add(1);
        if !only_counts {
            socket.send_to(&buf[..len], sender).await?;
        } else if &buf[..len] == END_OF_BURST {
            socket.send_to(&std::mem::take(&mut count).to_be_bytes(), sender).await?;
        }
    }
}

async fn relay(mut client: TcpStream, target: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, READ_SIZE, READ_SIZE).await.map(drop)
}

/// With the settings of the example `http_server`.
async fn greet(stream: TcpStream) -> io::Result<()> {
    let mut http = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).half_close(true);
    let hello = hyper::service::service_fn(async |_| {
        io::Result::Ok(hyper::Response::new(Full::new(Bytes::from("Hello, World!"))))
    });
    http.serve_connection_with_upgrades(TokioIo::new(stream), hello).await.map_err(io::Error::other)
}

fn runtime(timers: bool) -> io::Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    if timers { builder.enable_all() } else { builder.enable_io() }.build()
}

fn serve<F: Future<Output = io::Result<()>> + Send + 'static>(
    timers: bool,
    handler: impl Fn(TcpStream) -> F,
) -> io::Result<()> {
    runtime(timers)?.block_on(super::serve::<Tokio>(|stream| _ = tokio::spawn(handler(stream))))
}

fn play(role: Role) -> io::Result<()> {
    match role {
        Role::Echo => serve(false, echo),
        Role::Lines => serve(false, echo_lines),
        Role::Http => serve(true, greet),
        Role::Proxy { target } => serve(false, |client| relay(client, target.expect("a proxy has a target"))),
        Role::Bulk => serve(false, download_or_echo),
        Role::UnixEcho => runtime(false)?.block_on(async {
            let listener = super::listen_unix()?;
            let listener = listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener))?;
            loop {
                tokio::spawn(echo(listener.accept().await?.0));
            }
        }),
        Role::FanOut => runtime(false)?.block_on(fan_out(false)),
        Role::Udp | Role::UdpBatched => runtime(false)?.block_on(serve_datagrams(false)),
        Role::Ingest => runtime(false)?.block_on(serve_datagrams(true)),
        Role::Storage { work } => tokio::task::LocalSet::new()
            .block_on(&runtime(false)?, super::storage::measure::<super::storage::Tokio>(work)),
        role => tokio::task::LocalSet::new().block_on(&runtime(true)?, super::measure::<Tokio>(role)),
    }
}
