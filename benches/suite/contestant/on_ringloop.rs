//! ringloop's part in the rows that no example covers.

use super::files::{BLOCK, Reads};
use super::{BULK_PIECE, DOWNLOAD, END_OF_BURST, READ_SIZE, Role, Runtime, SUBSCRIBE};
use crate::suite::Player;
use ringloop::fs::{AlignedBuf, File};
use ringloop::io::{ReadStream, WriteStream};
use ringloop::net::{TcpListener, TcpStream, UdpSocket, UnixListener};
use ringloop::time;
use std::io;
use std::time::Duration;

pub const PLAYER: Player =
    Player { name: "ringloop", plays: |role| !role.is_axum(), play: |role| ringloop::run(play(role))? };

pub struct Ringloop;

impl Runtime for Ringloop {
    type Listener = TcpListener;
    type Stream = TcpStream;

    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future {
        ringloop::spawn(task)
    }

    fn sleep(time: Duration) -> impl Future {
        time::sleep(time)
    }

    async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        time::timeout(limit, future).await.ok()
    }

    fn adopt(listener: std::net::TcpListener) -> io::Result<TcpListener> {
        TcpListener::from_std(listener)
    }

    async fn accept(listener: &TcpListener) -> io::Result<TcpStream> {
        Ok(listener.accept().await?.0)
    }

    async fn read(stream: &mut TcpStream) -> io::Result<usize> {
        stream.read(&mut [0; 1024]).await
    }

    async fn read_blocks(mut reads: Reads) -> io::Result<()> {
        let (file, mut block) = (File::from_std(reads.open()?), AlignedBuf::zeroed(BLOCK));
        while let Some(offset) = reads.next_offset() {
            let count;
            (count, block) = if reads.direct {
                file.read_owned_at(block, offset).await
            } else {
                (file.read_at(&mut block, offset).await, block)
            };
            reads.check(&block[..count?]);
        }
        Ok(())
    }
}

async fn echo_lines(mut stream: TcpStream) -> io::Result<()> {
    let mut line = String::new();
    while stream.read_line(&mut line).await? > 0 {
        stream.queue(line.as_bytes())?;
        stream.drain().await?;
        line.clear();
    }
    stream.flush().await
}

pub async fn echo(mut stream: impl ReadStream + WriteStream) -> io::Result<()> {
    while let Some(buf) = stream.recv().await? {
        stream.send(buf).await?;
    }
    Ok(())
}

async fn download_or_echo(mut stream: TcpStream) -> io::Result<()> {
    let mut first = [0];
    stream.read_exact(&mut first).await?;
    stream.write_all(&first).await?;
    if first != [DOWNLOAD] {
        return echo(stream).await;
    }
    let piece = vec![1; BULK_PIECE];
    loop {
        stream.write_all(&piece).await?;
    }
}

/// Takes subscribers until the publisher comes, and then gives each of its lines to each of them.
async fn fan_out() -> io::Result<()> {
    let (listener, mut subscribers) = (Ringloop::adopt(super::listen()?)?, Vec::new());
    let mut publisher = loop {
        let (mut stream, mut wish) = (listener.accept().await?.0, [0]);
        stream.read_exact(&mut wish).await?;
        stream.write_all(&wish).await?;
        if wish == [SUBSCRIBE] { subscribers.push(stream) } else { break stream }
    };
    let mut line = String::new();
    while publisher.read_line(&mut line).await? > 0 {
        subscribers.iter_mut().try_for_each(|subscriber| subscriber.queue(line.as_bytes()))?;
        line.clear();
    }
    Ok(())
}

async fn serve_datagrams(role: Role) -> io::Result<()> {
    let (socket, mut buf, mut count) = (UdpSocket::from_std(super::listen_udp()?)?, vec![0; READ_SIZE], 0u32);
    // The default for a socket that ringloop has bound.
    socket.set_read_ahead(true)?;
    loop {
        let (len, sender) = socket.recv_from(&mut buf).await?;
        match role {
            Role::Udp => _ = socket.send_to(&buf[..len], sender).await?,
            Role::UdpBatched => {
                socket.queue_to(&buf[..len], sender)?;
                socket.drain().await?;
            }
            _ => {
                count += 1;
                if &buf[..len] == END_OF_BURST {
                    socket.send_to(&std::mem::take(&mut count).to_be_bytes(), sender).await?;
                }
            }
        }
    }
}

pub async fn play(role: Role) -> io::Result<()> {
    match role {
        Role::Lines => super::serve::<Ringloop>(|stream| _ = ringloop::spawn(echo_lines(stream))).await,
        Role::Bulk => super::serve::<Ringloop>(|stream| _ = ringloop::spawn(download_or_echo(stream))).await,
        Role::UnixEcho => {
            let listener = UnixListener::from_std(super::listen_unix()?)?;
            loop {
                ringloop::spawn(echo(listener.accept().await?.0));
            }
        }
        Role::FanOut => fan_out().await,
        Role::Udp | Role::UdpBatched | Role::Ingest => serve_datagrams(role).await,
        Role::Storage { work } => super::storage::measure::<super::storage::Ringloop>(work).await,
        role => super::measure::<Ringloop>(role).await,
    }
}
