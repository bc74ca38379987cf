//! Downloads flags, many at once: a semaphore caps the requests, and `as_completed` drives a progress bar.

#![forbid(unsafe_code)]

#[path = "../support/cli.rs"]
mod cli;
mod demo_server;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::{StatusCode, Uri};
use hyper_util::client::legacy::Client;
use indicatif::ProgressBar;
use ringloop::compat::hyper::{Connector, Executor, Timer};
use ringloop::future::as_completed;
use ringloop::sync::{CancellationToken, Semaphore};
use ringloop::{fs, signal, time};
use std::collections::HashSet;
use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

const MOST_POPULOUS: &str = "cn in us id br pk ng bd ru jp mx ph vn et eg de ir tr cd fr";
/// A flag is held in memory until it is whole.
const SIZE_LIMIT: usize = 64 << 20;

type Failure = Box<dyn Error + Send + Sync>;

/// Downloads URL/cc/cc.gif to DIR/cc.gif for each country code.
#[derive(clap::Parser)]
#[command(name = "flags")]
struct Args {
    /// An http:// URL [default: a local server with made-up flags, where xx and zz fail]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,

    /// The most requests in flight
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: u32,

    /// How long each request may take
    #[arg(long, value_name = "SECS", default_value = "10", value_parser = seconds)]
    timeout: Duration,

    /// Where to save the flags
    #[arg(long, value_name = "DIR", default_value = "downloads")]
    out: PathBuf,

    /// Country codes, in either letter case [default: those of twenty large countries]
    #[arg(value_name = "CODE")]
    codes: Vec<String>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("it must be a number of seconds above zero")
}

struct Downloader {
    args: Args,
    base_url: String,
    client: Client<Connector, Empty<Bytes>>,
    slots: Semaphore,
    interrupted: CancellationToken,
}

impl Downloader {
    /// Gives `None` if the server has no such flag.
    async fn fetch(&self, code: &str) -> Result<Option<Bytes>, Failure> {
        let response = self.client.get(format!("{}/{code}/{code}.gif", self.base_url).parse()?).await?;
        match response.status() {
            StatusCode::OK => Ok(Some(Limited::new(response.into_body(), SIZE_LIMIT).collect().await?.to_bytes())),
            StatusCode::NOT_FOUND => Ok(None),
            status => Err(format!("HTTP {status}").into()),
        }
    }

    /// The flag gets its name only once it is whole.
    async fn save(&self, code: &str, image: Bytes) -> io::Result<()> {
        let partial = self.args.out.join(format!(".{code}.{}.part", std::process::id()));
        let saved = match fs::write(&partial, image).await {
            Ok(()) => fs::rename(&partial, self.args.out.join(format!("{code}.gif"))).await,
            failed => failed,
        };
        if saved.is_err() {
            _ = fs::remove_file(&partial).await;
        }
        saved
    }

    /// Returns whether there was a flag. An interruption stops the request, but lets a save finish.
    async fn download(&self, code: &str) -> Result<bool, Failure> {
        // The code becomes part of a URL and of a path.
        if code.is_empty() || !code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err("not a country code".into());
        }
        let _slot = self.slots.acquire().await;
        let request = time::timeout(self.args.timeout, self.fetch(code));
        let Some(image) = self.interrupted.run_until_cancelled(request).await.ok_or("interrupted")??? else {
            return Ok(false);
        };
        self.save(code, image).await.map_err(|error| format!("cannot save it: {error}"))?;
        Ok(true)
    }
}

fn with_causes(failure: &Failure) -> String {
    std::iter::successors(failure.source(), |&cause| cause.source())
        .fold(failure.to_string(), |text, cause| format!("{text}: {cause}"))
}

fn checked_url(text: &str) -> io::Result<String> {
    let url = text.trim().trim_end_matches('/');
    let is_usable = url.parse::<Uri>().is_ok_and(|url| url.scheme_str() == Some("http") && url.query().is_none());
    let refusal = || io::Error::other(format!("'{}' is not an http:// URL without a query", text.escape_debug()));
    is_usable.then(|| url.to_owned()).ok_or_else(refusal)
}

async fn download_all(mut args: Args) -> io::Result<()> {
    let (interrupted, exit) = (CancellationToken::new(), signal::interrupt_or_terminate());
    let interrupt = interrupted.clone();
    ringloop::spawn(async move { exit.await.map(|()| interrupt.cancel()) });

    let base_url = match &args.base_url {
        Some(url) => checked_url(url)?,
        None => demo_server::start().await?,
    };
    if args.codes.is_empty() {
        let failing = demo_server::FAILING_CODES.into_iter().filter(|_| args.base_url.is_none());
        args.codes = MOST_POPULOUS.split(' ').chain(failing).map(String::from).collect();
    }
    let mut seen = HashSet::new();
    let codes: Vec<_> = args
        .codes
        .iter()
        .map(|code| code.trim().to_ascii_lowercase())
        .filter(|code| seen.insert(code.clone()))
        .collect();
    let cannot_create = |error| io::Error::other(format!("cannot create {:?}: {error}", args.out));
    fs::create_dir_all(&args.out).await.map_err(cannot_create)?;

    let client = Client::builder(Executor::new()).pool_timer(Timer::new()).build(Connector::new());
    let downloader =
        Downloader { slots: Semaphore::new(args.concurrency as usize), args, base_url, client, interrupted };
    // It draws only on a terminal.
    let bar = ProgressBar::new(codes.len() as u64);
    let (mut ok, mut not_found, mut errors) = (0, 0, 0);
    let mut downloads = as_completed(codes.iter().map(|code| downloader.download(code)));
    while let Some((index, result)) = downloads.next().await {
        let (count, complaint) = match result {
            Ok(true) => (&mut ok, None),
            Ok(false) => (&mut not_found, Some("not found".to_owned())),
            Err(failure) => (&mut errors, Some(with_causes(&failure))),
        };
        *count += 1;
        if let Some(complaint) = complaint {
            bar.suspend(|| writeln!(io::stderr(), "{}: {complaint}", codes[index].escape_debug()))?;
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    writeln!(io::stdout(), "{ok} ok, {not_found} not found, {errors} errors")?;
    if errors == 0 { Ok(()) } else { Err(io::Error::other("not every flag could be downloaded")) }
}

fn main() -> ExitCode {
    cli::main(|args| ringloop::run(download_all(args))?)
}
