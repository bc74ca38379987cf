//! tokio's current-thread runtime. Each program turns on only the drivers that it needs.

use super::files::{Reads, aligned_block};
use super::{READ_SIZE, Role, Runtime};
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
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

pub const PLAYER: Player = Player { name: "tokio", plays: |_| true, play };
/// With one buffer for all connections, which readiness-based I/O allows.
pub const SHARED: Player = Player { name: "tokio-shared", plays: Role::is_echo, play: |_| serve(false, echo_shared) };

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

async fn echo(mut stream: TcpStream) -> io::Result<()> {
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
        Role::Udp => runtime(false)?.block_on(async {
            let (socket, mut buf) = (super::listen_udp()?, vec![0; READ_SIZE]);
            let socket = socket.set_nonblocking(true).and_then(|()| UdpSocket::from_std(socket))?;
            loop {
                let (len, sender) = socket.recv_from(&mut buf).await?;
                socket.send_to(&buf[..len], sender).await?;
            }
        }),
        role => tokio::task::LocalSet::new().block_on(&runtime(true)?, super::measure::<Tokio>(role)),
    }
}
