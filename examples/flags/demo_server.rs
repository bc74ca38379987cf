//! A local stand-in for a site with flags. It makes them up, answers slowly, and fails for a few codes.

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, StatusCode};
use ringloop::net::TcpListener;
use ringloop::{compat, time};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::time::Duration;

/// The code that has no flag, and the one for which the server breaks.
pub const FAILING_CODES: [&str; 2] = ["xx", "zz"];

/// A GIF of three pixels side by side.
fn tricolour(colours: u64) -> Vec<u8> {
    let palette = [colours.to_le_bytes(), colours.to_be_bytes()].concat();
    [b"GIF87a\x03\0\x01\0\x81\0\0", &palette[..12], b",\0\0\0\0\x03\0\x01\0\0\x02\x03\x44\xa8\x02\0;"].concat()
}

async fn answer(request: Request<Incoming>) -> hyper::http::Result<Response<Full<Bytes>>> {
    let code = request.uri().path().split('/').nth(1).unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    code.hash(&mut hasher);
    time::sleep(Duration::from_millis(20 + hasher.finish() % 280)).await;
    let response = Response::builder();
    match FAILING_CODES.iter().position(|&failing| failing == code) {
        None => response.header("content-type", "image/gif").body(tricolour(hasher.finish()).into()),
        Some(0) => response.status(StatusCode::NOT_FOUND).body(Full::default()),
        Some(_) => response.status(StatusCode::SERVICE_UNAVAILABLE).body(Full::default()),
    }
}

/// Serves on the current loop until that closes, and returns the base URL.
pub async fn start() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    ringloop::spawn(compat::hyper::serve(listener, hyper::service::service_fn(answer)).into_future());
    Ok(url)
}
