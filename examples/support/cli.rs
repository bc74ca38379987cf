//! The conventions that the example programs share: every failure is one plain line on stderr.

#![allow(dead_code, reason = "only the servers use all of it")]

use ringloop::{Backend, Handle};
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

/// Parses the command line, and runs `program` with it.
pub fn main<Args: clap::Parser>(program: impl FnOnce(Args) -> io::Result<()>) -> ExitCode {
    let result = match Args::try_parse() {
        Ok(args) => program(args),
        Err(help) if !help.use_stderr() => help.print(),
        Err(error) => {
            let text = error.to_string();
            let cause: Vec<_> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
            _ = writeln!(io::stderr(), "{} (see --help)", cause.join(" "));
            return ExitCode::from(2);
        }
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

/// Prints a server's first line. Call it once the signal handlers are in place.
pub fn announce(addr: impl Display) -> io::Result<()> {
    // A server with a loop on each core calls this from none of them.
    let backend = Handle::try_current()
        .map_or_else(|| ringloop::run(async { Handle::current().backend() }), |handle| Ok(handle.backend()))?;
    if backend == Backend::Emulated {
        _ = writeln!(io::stderr(), "note: io_uring is not available, so this runs on the fallback");
    }
    writeln!(io::stdout(), "listening on {addr}")
}

/// For `map_err`: names the address that could not be listened on.
pub fn cannot_listen(addr: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot listen on '{}': {error}", addr.escape_debug()))
}
