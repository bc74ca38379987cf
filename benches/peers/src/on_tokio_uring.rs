//! tokio-uring. Its tasks and timers are tokio's, so it enters only the rows with I/O.

use crate::suite::Player;
use crate::suite::contestant::files::{Reads, aligned_block};
use crate::suite::contestant::on_tokio::Tokio;
use crate::suite::contestant::{self, Case, READ_SIZE, Role, Runtime};
use std::io;
use std::time::Duration;
use tokio_uring::buf::BoundedBuf;
use tokio_uring::net::{TcpListener, TcpStream};

pub const PLAYER: Player = Player { name: "tokio-uring", plays, play };

fn plays(role: &Role) -> bool {
    use Case::{FileCached, FileCached64, FileDirect64, LostBytes, LostConnections};
    matches!(
        role,
        Role::Echo | Role::Measure { case: FileCached | FileCached64 | FileDirect64 | LostBytes | LostConnections, .. }
    )
}

struct TokioUring;

impl Runtime for TokioUring {
    type Listener = TcpListener;
    type Stream = TcpStream;

    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future {
        tokio_uring::spawn(task)
    }

    fn sleep(time: Duration) -> impl Future {
        Tokio::sleep(time)
    }

    async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        Tokio::timeout(limit, future).await
    }

    fn adopt(listener: std::net::TcpListener) -> io::Result<TcpListener> {
        Ok(TcpListener::from_std(listener))
    }

    async fn accept(listener: &TcpListener) -> io::Result<TcpStream> {
        Ok(listener.accept().await?.0)
    }

    async fn read(stream: &mut TcpStream) -> io::Result<usize> {
        stream.read(Vec::with_capacity(1024)).await.0
    }

    async fn read_blocks(mut reads: Reads) -> io::Result<()> {
        let (file, (mut buf, block)) = (tokio_uring::fs::File::from_std(reads.open()?), aligned_block());
        while let Some(offset) = reads.next_offset() {
            let (count, slice) = file.read_at(buf.slice(block.clone()), offset).await;
            buf = slice.into_inner();
            reads.check(&buf[block.start..][..count?]);
        }
        Ok(())
    }
}

async fn echo(stream: TcpStream) -> io::Result<()> {
    let (mut result, mut buf) = stream.read(Vec::with_capacity(READ_SIZE)).await;
    while result? > 0 {
        let written;
        (written, buf) = stream.write_all(buf).await;
        written?;
        buf.clear();
        (result, buf) = stream.read(buf).await;
    }
    Ok(())
}

fn play(role: Role) -> io::Result<()> {
    tokio_uring::builder().entries(4096).start(async {
        match role {
            Role::Echo => contestant::serve::<TokioUring>(|stream| _ = tokio_uring::spawn(echo(stream))).await,
            role => contestant::measure::<TokioUring>(role).await,
        }
    })
}
