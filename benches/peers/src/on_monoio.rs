//! monoio, with its default ring and with `DEFER_TASKRUN`.

use crate::suite::Player;
use crate::suite::contestant::files::{Reads, aligned_block};
use crate::suite::contestant::{self, READ_SIZE, Role, Runtime};
use monoio::buf::IoBufMut;
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::{TcpListener, TcpStream};
use std::io;
use std::time::Duration;

pub const PLAYER: Player = Player { name: "monoio", plays: Role::is_basic, play: |role| play(role, false) };
pub const DEFER: Player = Player { name: "monoio-defer", plays: Role::is_echo, play: |role| play(role, true) };

struct Monoio;

impl Runtime for Monoio {
    type Listener = TcpListener;
    type Stream = TcpStream;

    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future {
        monoio::spawn(task)
    }

    fn sleep(time: Duration) -> impl Future {
        monoio::time::sleep(time)
    }

    async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        monoio::time::timeout(limit, future).await.ok()
    }

    fn adopt(listener: std::net::TcpListener) -> io::Result<TcpListener> {
        TcpListener::from_std(listener)
    }

    async fn accept(listener: &TcpListener) -> io::Result<TcpStream> {
        Ok(listener.accept().await?.0)
    }

    async fn read(stream: &mut TcpStream) -> io::Result<usize> {
        stream.read(Vec::with_capacity(1024)).await.0
    }

    async fn read_blocks(mut reads: Reads) -> io::Result<()> {
        let (file, (mut buf, block)) = (monoio::fs::File::from_std(reads.open()?)?, aligned_block());
        while let Some(offset) = reads.next_offset() {
            let (count, slice) = file.read_at(buf.slice_mut(block.clone()), offset).await;
            buf = slice.into_inner();
            reads.check(&buf[block.start..][..count?]);
        }
        Ok(())
    }
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let (mut result, mut buf) = stream.read(Vec::with_capacity(READ_SIZE)).await;
    while result? > 0 {
        (result, buf) = stream.write_all(buf).await;
        result?;
        (result, buf) = stream.read(buf).await;
    }
    Ok(())
}

fn play(role: Role, defer: bool) -> io::Result<()> {
    let mut ring = io_uring_monoio::IoUring::builder();
    if defer {
        ring.setup_single_issuer().setup_defer_taskrun();
    }
    let builder = monoio::RuntimeBuilder::<monoio::IoUringDriver>::new().with_entries(4096).uring_builder(ring);
    match role {
        Role::Echo => builder.build()?.block_on(contestant::serve::<Monoio>(|stream| _ = monoio::spawn(echo(stream)))),
        role => builder.enable_timer().build()?.block_on(contestant::measure::<Monoio>(role)),
    }
}
