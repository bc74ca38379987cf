//! An HTTP/1.1 and cleartext HTTP/2 server: a plain hyper service on `serve`, with a loop for each thread.

#![forbid(unsafe_code)]

#[path = "support/cli.rs"]
mod cli;

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{ALLOW, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use ringloop::per_core::{Listeners, PerCore};
use ringloop::{compat, signal};
use std::convert::Infallible;
use std::io;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

/// A body is read whole before it is sent back, because many clients do not read until they have sent it all.
const BODY_LIMIT: usize = 64 << 20;
/// How long the requests in progress get to finish after SIGINT or SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

/// Answers `GET /` with "Hello, World!", and `POST /echo` with the request's body, of up to 64 MiB.
#[derive(clap::Parser)]
#[command(name = "http_server")]
struct Args {
    /// Where to listen; port 0 picks a free port
    #[arg(default_value = "127.0.0.1:8000")]
    addr: String,

    /// How many loops to run, each on a thread of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: u16,
}

type Reply = Response<Full<Bytes>>;

async fn answer(request: Request<Incoming>) -> Result<Reply, Infallible> {
    Ok(match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/") => reply(StatusCode::OK, "Hello, World!"),
        (&Method::POST, "/echo") => echo(request.into_body()).await,
        (_, "/") => only("GET, HEAD"),
        (_, "/echo") => only("POST"),
        _ => reply(StatusCode::NOT_FOUND, "not found\n"),
    })
}

async fn echo(body: Incoming) -> Reply {
    let too_large = || reply(StatusCode::PAYLOAD_TOO_LARGE, format!("the limit for a body is {BODY_LIMIT} bytes\n"));
    if body.size_hint().lower() > BODY_LIMIT as u64 {
        return too_large();
    }
    match Limited::new(body, BODY_LIMIT).collect().await {
        Ok(body) => reply(StatusCode::OK, body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => too_large(),
        Err(error) => reply(StatusCode::BAD_REQUEST, format!("{error}\n")),
    }
}

fn only(methods: &'static str) -> Reply {
    let mut reply = reply(StatusCode::METHOD_NOT_ALLOWED, "method not allowed\n");
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
    reply
}

fn reply(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply
}

fn serve(args: Args) -> io::Result<()> {
    let addr = args.addr.trim();
    let listeners = Listeners::bind(addr, args.threads.into()).map_err(cli::cannot_listen(addr))?;
    let starting = AtomicU16::new(args.threads);
    PerCore::new(args.threads.into()).run(async |_| {
        let server = compat::hyper::serve(listeners.take()?, service_fn(answer))
            .configure(|http| _ = http.http1().half_close(true))
            .with_graceful_shutdown(signal::interrupt_or_terminate())
            .shutdown_timeout(GRACE);
        // The last loop to start announces, so that every loop hears a signal that follows.
        if starting.fetch_sub(1, Ordering::AcqRel) == 1 {
            cli::announce(listeners.local_addr())?;
        }
        server.await.or_else(|error| if error.kind() == io::ErrorKind::TimedOut { Ok(()) } else { Err(error) })
    })?;
    Ok(())
}

fn main() -> ExitCode {
    cli::main(serve)
}
