//! An axum service on every core, with optional TLS, logs, metrics, a graceful shutdown, and a restart at SIGHUP that
//! loses no request. The routes are in `app.rs`.
//!
//! From the root of ringloop's repository: `cargo run --manifest-path examples/service/Cargo.toml`

#![forbid(unsafe_code)]

mod app;
mod metrics;
mod restart;

use axum::{Json, Router, routing::get};
use clap::Parser;
use ringloop::compat::hyper::serve;
use ringloop::net::TcpListener;
use ringloop::per_core::{Listeners, PerCore, Worker};
use ringloop::sync::mpsc;
use ringloop::{Handle, IoLoop};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::io;
use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// How long requests and WebSockets get to finish in a shutdown or a restart.
const GRACE: Duration = Duration::from_secs(10);
/// A loop that is stuck for this long is logged.
const STALL: Duration = Duration::from_millis(250);

/// Serves GET /, POST /greet, GET /quote, GET /sleep/MILLIS, GET /metrics and a WebSocket at /echo. SIGHUP restarts it.
#[derive(Parser)]
#[command(name = "service")]
struct Args {
    /// Where to listen, unless systemd passes a socket; port 0 picks a free port
    #[arg(default_value = "127.0.0.1:8000")]
    addr: String,

    /// How many loops to run [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,

    /// The most connections that each loop keeps open
    #[arg(long, value_name = "N", default_value = "10000")]
    max_connections: NonZeroUsize,

    /// How long a request may take
    #[arg(long, value_name = "MILLIS", default_value_t = 5000)]
    timeout: u64,

    /// The http:// URL that GET /quote calls [default: a stand-in inside this process]
    #[arg(long, value_name = "URL")]
    upstream: Option<reqwest::Url>,

    /// Let GET /stall/MILLIS block a loop, to see what the log and the metrics make of that
    #[arg(long)]
    allow_stalls: bool,

    /// Serve HTTPS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(false).init();
    let Err(error) = run(&args) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn run(args: &Args) -> io::Result<()> {
    let tls = args.cert.as_deref().zip(args.key.as_deref()).map(|(cert, key)| tls_config(cert, key)).transpose()?;
    let threads = args.threads.map_or_else(std::thread::available_parallelism, |count| Ok(count.into()))?.get();
    let listeners = restart::listeners(args.addr.trim(), threads)?;

    // `tokio_runtime` gives each loop a tokio of its own, for reqwest, the timeout layer and axum's WebSocket.
    let settings = IoLoop::builder().tokio_runtime(true).track_busy_time(true);
    let cores = PerCore::new(threads).builder(settings.on_stall(STALL, |stall| tracing::warn!("{stall}")));
    let (stopper, (started, mut has_started)) = (cores.stopper(), mpsc::channel::<Worker>(1));

    // The restart has a thread of its own, so that it works when a loop is stuck.
    let supervise = || {
        let Some(worker) = has_started.blocking_recv() else { return Ok(()) };
        let result = ringloop::run(restart::supervise(&listeners, &stopper, worker.shutdown_signal()));
        stopper.shut_down();
        result?
    };
    std::thread::scope(|scope| {
        let supervisor = scope.spawn(supervise);
        let served = cores.run(async |worker| serve_on_loop(worker, args, &listeners, tls.clone(), &started).await);
        drop(started);
        served.and(supervisor.join().expect("the supervisor panicked"))
    })
}

/// One loop's part. `started` gets a worker once every loop is about to serve.
async fn serve_on_loop(
    worker: Worker,
    args: &Args,
    listeners: &Listeners,
    tls: Option<Arc<rustls::ServerConfig>>,
    started: &mpsc::Sender<Worker>,
) -> io::Result<()> {
    Handle::current().set_error_handler(|error| tracing::error!("{error}"));
    let (shutdown, (stop, stopping)) = (worker.shutdown_signal(), watch::channel(false));

    // A client's connections belong to the loop that opened them, so each loop makes its own.
    let (upstream, client) = match &args.upstream {
        Some(url) => (url.to_string(), reqwest::Client::builder()),
        None => (start_stand_in().await?, reqwest::Client::builder().no_proxy()),
    };
    let (client, metrics) = (client.build().map_err(io::Error::other)?, Arc::new(metrics::registry(worker.remotes())));
    let state = app::App { core: worker.index(), client, upstream, metrics, may_stall: args.allow_stalls, stopping };
    let routes = app::routes(state, Duration::from_millis(args.timeout));
    let server = serve(listeners.take()?, routes.into_make_service_with_connect_info::<SocketAddr>())
        .max_connections(args.max_connections.get())
        .with_graceful_shutdown(async {
            shutdown.await;
            stop.send_replace(true)
        })
        .wait_for_upgraded(true)
        .shutdown_timeout(GRACE);

    // No loop takes a connection until all have started, so a successor that fails to start has taken none.
    worker.ready().await;
    if worker.index() == 0 {
        _ = started.try_send(worker.clone());
    }
    match tls {
        Some(config) => server.tls(config).await,
        None => server.await,
    }
}

fn tls_config(cert: &Path, key: &Path) -> io::Result<Arc<rustls::ServerConfig>> {
    let unreadable = |path: &Path, error| io::Error::other(format!("cannot read {}: {error}", path.display()));
    let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
    let chain = chain.map_err(|error| unreadable(cert, error))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
    #[allow(deprecated, reason = "ring builds quickly; for post-quantum key exchange, use rustls's aws-lc-rs instead")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.map_err(io::Error::other)?.with_no_client_auth().with_single_cert(chain, key);
    config.map(Arc::new).map_err(|error| io::Error::other(format!("cannot use {}: {error}", cert.display())))
}

/// Stands in for another service, so that this one needs nothing else running. Returns its URL.
async fn start_stand_in() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let quote = async || Json(app::Quote { text: "A timeout loses nothing.".to_owned() });
    ringloop::spawn(serve(listener, Router::new().route("/", get(quote))).into_future());
    Ok(url)
}
