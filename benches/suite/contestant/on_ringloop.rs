//! ringloop's part in the rows that no example covers.

use super::files::{BLOCK, Reads};
use super::{Role, Runtime};
use crate::suite::Player;
use ringloop::fs::{AlignedBuf, File};
use ringloop::net::{TcpListener, TcpStream, UdpSocket};
use ringloop::time;
use std::io;
use std::time::Duration;

pub const PLAYER: Player = Player { name: "ringloop", plays: |_| true, play: |role| ringloop::run(play(role))? };

struct Ringloop;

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

async fn play(role: Role) -> io::Result<()> {
    match role {
        Role::Lines => super::serve::<Ringloop>(|stream| _ = ringloop::spawn(echo_lines(stream))).await,
        Role::Udp => {
            let (socket, mut buf) = (UdpSocket::from_std(super::listen_udp()?)?, vec![0; super::READ_SIZE]);
            loop {
                let (len, sender) = socket.recv_from(&mut buf).await?;
                socket.send_to(&buf[..len], sender).await?;
            }
        }
        role => super::measure::<Ringloop>(role).await,
    }
}
