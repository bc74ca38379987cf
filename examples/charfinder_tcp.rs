//! Finds Unicode characters by name, over TCP. Try `nc 127.0.0.1 2323`, and type `chess black`.

#![forbid(unsafe_code)]

#[path = "support/char_index.rs"]
mod char_index;
#[path = "support/cli.rs"]
mod cli;

use char_index::CharIndex;
use ringloop::net::{TcpStream, start_server};
use ringloop::{Handle, IoLoop, signal};
use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::rc::Rc;

/// Built once the address is known to work.
type Index = std::cell::LazyCell<CharIndex>;

/// Answers each line with the characters whose names have all its words.
#[derive(clap::Parser)]
#[command(name = "charfinder_tcp")]
struct Args {
    /// Where to listen; port 0 picks a free port
    #[arg(default_value = "127.0.0.1:2323")]
    addr: String,
}

async fn converse(stream: &mut TcpStream, index: &CharIndex) -> io::Result<()> {
    loop {
        stream.write_all(b"?> ").await?;
        let mut query = String::new();
        match stream.read_line(&mut query).await {
            Ok(0) => return Ok(()),
            Ok(_) => {
                let found = index.search(&query);
                for &character in &found {
                    let name = char_index::name(character);
                    stream.queue(format!("U+{:04X}\t{character}\t{name}\n", u32::from(character)).as_bytes())?;
                    stream.drain().await?;
                }
                stream.queue(format!("{}\n", char_index::count_of(&found)).as_bytes())?;
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                stream.queue(format!("error: {error}\n").as_bytes())?;
                stream.skip_until(b'\n').await?;
            }
            Err(error) => return Err(error),
        }
    }
}

async fn attend(mut stream: TcpStream, index: Rc<Index>) -> io::Result<()> {
    match converse(&mut stream, &index).await {
        Err(error) if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => Ok(()),
        result => result,
    }
}

fn serve(addr: &str) -> io::Result<()> {
    let (io_loop, index) = (IoLoop::new()?, Rc::new(Index::new(CharIndex::build)));
    let shared = index.clone();
    let server = start_server(addr, move |stream, _| attend(stream, shared.clone()));
    let server = io_loop.run_until_complete(server).map_err(cli::cannot_listen(addr))?;
    Index::force(&index);
    let mut exit = io_loop.handle().spawn(signal::interrupt_or_terminate());
    exit.add_done_callback(|_| Handle::current().stop());
    cli::announce(server.local_addr()?)?;
    io_loop.run_forever();
    io_loop.run_until_complete(&mut exit)??;
    io_loop.close()
}

fn main() -> ExitCode {
    cli::main(|args: Args| serve(args.addr.trim()))
}
