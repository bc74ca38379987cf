//! An axum service on every core, with optional TLS, logs and a graceful shutdown. The routes are in `app.rs`.
//!
//! From the root of ringloop's repository: `cargo run --manifest-path examples/service/Cargo.toml`

#![forbid(unsafe_code)]

mod app;

use axum::{Json, Router, routing::get};
use clap::Parser;
use ringloop::compat::hyper::serve;
use ringloop::net::TcpListener;
use ringloop::per_core::{Listeners, PerCore};
use ringloop::{Handle, IoLoop};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// How long requests and WebSockets get to finish after SIGINT or SIGTERM.
const GRACE: Duration = Duration::from_secs(10);

/// Serves GET /, POST /greet, GET /quote, GET /sleep/MILLIS and a WebSocket at /echo.
#[derive(Parser)]
#[command(name = "service")]
struct Args {
    /// Where to listen; port 0 picks a free port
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

    /// Serve HTTPS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let Err(error) = run(&args) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn run(args: &Args) -> io::Result<()> {
    let tls = args.cert.as_deref().zip(args.key.as_deref()).map(|(cert, key)| tls_config(cert, key)).transpose()?;
    let threads = args.threads.map_or_else(std::thread::available_parallelism, |count| Ok(count.into()))?.get();
    let listeners = Listeners::bind(args.addr.trim(), threads)
        .map_err(|error| io::Error::other(format!("cannot listen on {:?}: {error}", args.addr)))?;
    let (stop, stopping) = watch::channel(false);

    // `tokio_runtime` gives each loop a tokio of its own, for reqwest, the timeout layer and axum's WebSocket.
    PerCore::new(threads).builder(IoLoop::builder().tokio_runtime(true)).run(async |worker| {
        Handle::current().set_error_handler(|error| tracing::error!("{error}"));
        if worker.index() == 0 {
            stop_on_signal(stop.clone());
            writeln!(io::stdout(), "listening on {}", listeners.local_addr())?;
        }

        // A client's connections belong to the loop that opened them, so each loop makes its own.
        let (upstream, client) = match &args.upstream {
            Some(url) => (url.to_string(), reqwest::Client::builder()),
            None => (start_stand_in().await?, reqwest::Client::builder().no_proxy()),
        };
        let client = client.build().map_err(io::Error::other)?;
        let state = app::App { core: worker.index(), client, upstream, stopping: stopping.clone() };
        let routes = app::routes(state.clone(), Duration::from_millis(args.timeout));

        let server = serve(listeners.take()?, routes.into_make_service_with_connect_info::<SocketAddr>())
            .max_connections(args.max_connections.get())
            .with_graceful_shutdown(state.stopped())
            .wait_for_upgraded(true)
            .shutdown_timeout(GRACE);
        match &tls {
            Some(config) => server.tls(config.clone()).await,
            None => server.await,
        }
    })?;
    Ok(())
}

/// Tells every loop to stop at SIGINT or SIGTERM. The handlers are in place when this returns.
fn stop_on_signal(stop: watch::Sender<bool>) {
    let signal = ringloop::signal::interrupt_or_terminate();
    ringloop::spawn(async move {
        match signal.await {
            Ok(()) => tracing::info!("shutting down"),
            Err(error) => tracing::error!("shutting down, as signals cannot be heard: {error}"),
        }
        stop.send_replace(true);
    });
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
