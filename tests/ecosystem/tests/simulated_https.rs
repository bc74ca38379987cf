//! hyper's server and client, with rustls, between simulated hosts.

use axum::{Router, routing::post};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::{http1, http2};
use ringloop::compat::hyper::{Executor, Io, serve};
use ringloop::net::{TcpListener, TcpStream};
use ringloop::spawn;
use ringloop::testing::{Faults, Simulation, history, host, link};
use ringloop::time::{sleep, timeout};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

/// With Ed25519, whose signatures all have one length. Those of ECDSA do not, and would change the history.
fn configs(pem: &[u8]) -> (ServerConfig, ClientConfig) {
    let (certificate, key) =
        (CertificateDer::from_pem_slice(pem).unwrap(), PrivateKeyDer::from_pem_slice(pem).unwrap());
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, which this test does not need")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let server = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions().unwrap();
    let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let server = server.with_no_client_auth().with_single_cert(vec![certificate], key).unwrap();
    (server, client.with_root_certificates(roots).with_no_client_auth())
}

async fn echo(server: IpAddr, mut config: ClientConfig, is_http2: bool) -> Result<(), Box<dyn Error>> {
    config.alpn_protocols = vec![if is_http2 { "h2" } else { "http/1.1" }.into()];
    let stream = TcpStream::connect((server, 443)).await?;
    let stream = Io::new(tokio_rustls::TlsConnector::from(Arc::new(config)).connect("site".try_into()?, stream).await?);
    let body = Bytes::from_iter((0..200_000).map(|at: u32| (at % 251) as u8));
    let request = hyper::Request::post("https://site/").body(Full::new(body.clone()))?;
    let response = if is_http2 {
        let (mut sender, connection) = http2::handshake(Executor::new(), stream).await?;
        spawn(connection);
        sender.send_request(request).await?
    } else {
        let (mut sender, connection) = http1::handshake(stream).await?;
        spawn(connection);
        sender.send_request(request).await?
    };
    assert!(response.into_body().collect().await?.to_bytes() == body);
    Ok(())
}

#[test]
fn https_comes_through_a_power_cut_and_a_seed_repeats() {
    let request = "req -x509 -newkey ed25519 -nodes -keyout - -subj /CN=site -addext subjectAltName=DNS:site \
        -addext basicConstraints=CA:FALSE";
    let pem = std::process::Command::new("openssl").args(request.split(' ')).output().unwrap().stdout;
    let test = async || {
        // Afresh for each run, since they remember sessions.
        let (server_config, client_config) = configs(&pem);
        let server = host([10, 0, 0, 1].into(), async move |_| {
            let app = Router::new().route("/", post(async |body: Bytes| body));
            serve(TcpListener::bind("0.0.0.0:443").await?, app).tls(Arc::new(server_config.clone())).await
        });
        link([127, 0, 0, 1].into(), server.ip()).set_latency(Duration::from_millis(5)..Duration::from_millis(20));
        let ask = async |is_http2| {
            let mut failures = 0;
            for _ in 0..3 {
                let attempt = || timeout(Duration::from_secs(1), echo(server.ip(), client_config.clone(), is_http2));
                while !matches!(attempt().await, Ok(Ok(()))) {
                    failures += 1;
                }
            }
            failures
        };
        let cut = async {
            sleep(Duration::from_millis(50)).await;
            server.power_cut().await;
            sleep(Duration::from_secs(2)).await;
            server.restart();
        };
        let (by_http1, by_http2, ()) = ringloop::join!(ask(false), ask(true), cut);
        assert!(by_http1 > 0 && by_http2 > 0);
        history()
    };
    let histories = || {
        let mut all = Vec::new();
        let simulation = Simulation::new().seeds(0..3).faults(Faults::harmless()).keep_history(true);
        simulation.time_limit(Duration::from_secs(60)).run(async || all.push(test().await));
        all
    };
    let first = histories();
    assert!(first[0] != first[1] && first == histories());
}
