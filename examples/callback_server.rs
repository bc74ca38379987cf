//! An echo server that builds the three layers by hand, on std's sockets. It is a lesson: `echo_server` is the way to
//! write one.
//!
//! 1. The **loop** calls a handler when a descriptor is ready.
//! 2. The handler sets the result of a **promise**.
//! 3. That resumes the **task** which awaits the promise's future.

#![forbid(unsafe_code)]

#[path = "support/cli.rs"]
mod cli;

use ringloop::future::promise;
use ringloop::{Handle, HandlerId, Interest, signal, time};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

const ACCEPTING_TASKS: usize = 4;

/// Sends back every byte that it receives, by way of handlers, promises and tasks.
#[derive(clap::Parser)]
#[command(name = "callback_server")]
struct Args {
    /// Where to listen; port 0 picks a free port
    #[arg(default_value = "127.0.0.1:7000")]
    addr: String,
}

/// Removes a handler however its wait ends, by a cancel too.
struct Registration(HandlerId);

impl Drop for Registration {
    fn drop(&mut self) {
        Handle::current().remove_handler(self.0);
    }
}

/// Makes a future of a non-blocking call: the loop tries it whenever `socket` is ready, until it has a result.
async fn when_ready<S: AsFd + 'static, T: 'static>(
    socket: &Rc<S>,
    interest: Interest,
    mut call: impl FnMut(&S) -> io::Result<T> + 'static,
) -> io::Result<T> {
    let (promise, future) = promise();
    let mut promise = Some(promise);
    let handler = move |socket: &Rc<S>, ready: ringloop::Ready| match call(socket) {
        // Another task's handler got there first, so this one waits on.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
        result => {
            Handle::current().remove_handler(ready.id());
            promise.take().expect("a removed handler is never called again").set_result(result);
        }
    };
    let _registration = Registration(Handle::current().add_handler(socket.clone(), interest, handler)?);
    future.await?
}

async fn echo(stream: Rc<TcpStream>) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    loop {
        let read = |mut stream: &TcpStream| {
            let mut bytes = [0; 16 * 1024];
            stream.read(&mut bytes).map(|count| Rc::<[u8]>::from(&bytes[..count]))
        };
        let (bytes, mut sent) = (when_ready(&stream, Interest::READABLE, read).await?, 0);
        if bytes.is_empty() {
            return Ok(());
        }
        while sent < bytes.len() {
            let bytes = bytes.clone();
            sent += when_ready(&stream, Interest::WRITABLE, move |mut stream| stream.write(&bytes[sent..])).await?;
        }
    }
}

async fn accept_forever(listener: Rc<TcpListener>) {
    loop {
        match when_ready(&listener, Interest::READABLE, TcpListener::accept).await {
            Ok((stream, _)) => drop(ringloop::spawn(echo(Rc::new(stream)))),
            // Short of descriptors, the listener stays readable, and trying again at once would spin.
            Err(_) => time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn serve(addr: &str) -> io::Result<()> {
    let listener = Rc::new(TcpListener::bind(addr).map_err(cli::cannot_listen(addr))?);
    listener.set_nonblocking(true)?;
    for _ in 0..ACCEPTING_TASKS {
        ringloop::spawn(accept_forever(listener.clone()));
    }
    let exit = signal::interrupt_or_terminate();
    cli::announce(listener.local_addr()?)?;
    exit.await
}

fn main() -> ExitCode {
    cli::main(|args: Args| ringloop::run(serve(args.addr.trim()))?)
}
