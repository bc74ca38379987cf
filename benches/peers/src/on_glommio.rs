//! glommio.

use crate::suite::Player;
use crate::suite::contestant::files::{BLOCK, Reads};
use crate::suite::contestant::{self, READ_SIZE, Role, Runtime};
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use glommio::io::{BufferedFile, DmaFile};
use glommio::net::{TcpListener, TcpStream};
use std::io;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::time::Duration;

pub const PLAYER: Player = Player { name: "glommio", plays: Role::is_basic, play };

struct Glommio;

impl Runtime for Glommio {
    type Listener = TcpListener;
    type Stream = TcpStream;

    // Its `spawn_local` polls the task at once, which would skip the scheduling that the rows measure.
    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future {
        glommio::spawn_local_into(task, glommio::executor().current_task_queue()).expect("the queue exists")
    }

    fn sleep(time: Duration) -> impl Future {
        glommio::timer::sleep(time)
    }

    async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        glommio::timer::timeout(limit, async { Ok(future.await) }).await.ok()
    }

    fn adopt(listener: std::net::TcpListener) -> io::Result<TcpListener> {
        // SAFETY: ownership of the descriptor passes to glommio.
        Ok(unsafe { TcpListener::from_raw_fd(listener.into_raw_fd()) })
    }

    async fn accept(listener: &TcpListener) -> io::Result<TcpStream> {
        Ok(listener.accept().await?)
    }

    async fn read(stream: &mut TcpStream) -> io::Result<usize> {
        stream.read(&mut [0; 1024]).await
    }

    async fn read_blocks(mut reads: Reads) -> io::Result<()> {
        let direct = if reads.direct { Some(DmaFile::open(&reads.path).await?) } else { None };
        let buffered = BufferedFile::open(&reads.path).await?;
        while let Some(offset) = reads.next_offset() {
            reads.check(&match &direct {
                Some(file) => file.read_at_aligned(offset, BLOCK).await?,
                None => buffered.read_at(offset, BLOCK).await?,
            });
        }
        Ok(())
    }
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    // Its reads need initialised memory, so start small and grow when a read fills the buffer.
    let mut buf = vec![0; 2048];
    while let len @ 1.. = stream.read(&mut buf).await? {
        stream.write_all(&buf[..len]).await?;
        if len == buf.len() {
            buf.resize(READ_SIZE, 0);
        }
    }
    Ok(())
}

fn play(role: Role) -> io::Result<()> {
    let executor = glommio::LocalExecutorBuilder::default().ring_depth(4096).make()?;
    match role {
        Role::Echo => {
            executor.run(contestant::serve::<Glommio>(|stream| _ = glommio::spawn_local(echo(stream)).detach()))
        }
        role => executor.run(contestant::measure::<Glommio>(role)),
    }
}
