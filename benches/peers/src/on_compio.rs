//! compio, with its default ring, with `DEFER_TASKRUN`, and with that and multishot receives.

use crate::suite::Player;
use crate::suite::contestant::files::{Reads, aligned_block};
use crate::suite::contestant::{self, READ_SIZE, Role, Runtime};
use compio::BufResult;
use compio::buf::{IntoInner, IoBuf};
use compio::io::{AsyncRead, AsyncReadAt, AsyncReadMulti, AsyncWriteExt};
use compio::net::{TcpListener, TcpStream};
use futures_lite::StreamExt;
use std::io;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::time::Duration;

pub const PLAYER: Player = Player { name: "compio", plays: Role::is_measure, play: measure };
pub const DEFER: Player = Player { name: "compio-defer", plays: Role::is_echo, play: |_| serve(false, echo) };
pub const MULTISHOT: Player =
    Player { name: "compio-multishot", plays: Role::is_echo, play: |_| serve(true, echo_multishot) };

struct Compio;

impl Runtime for Compio {
    type Listener = TcpListener;
    type Stream = TcpStream;

    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future {
        compio::runtime::spawn(task)
    }

    fn sleep(time: Duration) -> impl Future {
        compio::time::sleep(time)
    }

    async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        compio::time::timeout(limit, future).await.ok()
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
        // SAFETY: ownership of the descriptor passes to compio.
        let file = unsafe { compio::fs::File::from_raw_fd(reads.open()?.into_raw_fd()) };
        let (mut buf, block) = aligned_block();
        while let Some(offset) = reads.next_offset() {
            let BufResult(count, slice) = file.read_at(buf.slice(block.clone()), offset).await;
            buf = slice.into_inner();
            reads.check(&buf[block.start..][..count?]);
        }
        Ok(())
    }
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let BufResult(mut result, mut buf) = stream.read(Vec::with_capacity(READ_SIZE)).await;
    while result? > 0 {
        let written;
        BufResult(written, buf) = stream.write_all(buf).await;
        written?;
        buf.clear();
        BufResult(result, buf) = stream.read(buf).await;
    }
    Ok(())
}

async fn echo_multishot(stream: TcpStream) -> io::Result<()> {
    let (mut reader, mut writer) = (&stream, &stream);
    let mut chunks = std::pin::pin!(reader.read_multi(0));
    while let Some(chunk) = chunks.next().await {
        match chunk {
            Ok(buf) => writer.write_all(buf).await.0?,
            // How compio reports an empty pool. The read can simply be tried again.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn serve<F: Future + 'static>(pooled: bool, handler: fn(TcpStream) -> F) -> io::Result<()> {
    let mut ring = compio::driver::ProactorBuilder::new();
    ring.capacity(4096).taskrun_flag(true).single_issuer(true).defer_taskrun(true);
    if pooled {
        ring.buffer_pool_size(1024.try_into().expect("it is not zero")).buffer_pool_buffer_len(READ_SIZE);
    }
    compio::runtime::Runtime::builder().with_proactor(ring).build()?.block_on(async {
        let listener = TcpListener::from_std(contestant::listen()?)?;
        let mut incoming = listener.incoming();
        while let Some(accepted) = incoming.next().await {
            accepted.into_iter().for_each(|stream| compio::runtime::spawn(handler(stream)).detach());
        }
        Ok(())
    })
}

fn measure(role: Role) -> io::Result<()> {
    compio::runtime::Runtime::new()?.block_on(contestant::measure::<Compio>(role))
}
