use crate::{command, listen, run, stdout};
use ringloop::compat::hyper::serve_connection;
use ringloop::net::TcpStream;
use ringloop::spawn;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsAcceptor, TlsConnector};

#[expect(deprecated, reason = "it lacks post-quantum key exchange, which these tests do not need, and builds quickly")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Makes `cert.pem` and `key.pem` for localhost in `folder`.
async fn certify(folder: &Path) -> CertificateDer<'static> {
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
        -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    stdout(command(request).current_dir(folder)).await;
    CertificateDer::from_pem_file(folder.join("cert.pem")).unwrap()
}

async fn start_https(folder: &Path) -> SocketAddr {
    let (certificate, (listener, addr)) = (certify(folder).await, listen().await);
    let key = PrivateKeyDer::from_pem_file(folder.join("key.pem")).unwrap();
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = acceptor.accept(stream);
            spawn(async { serve_connection(handshake.await?, crate::http::app()).await });
        }
    });
    addr
}

#[test]
fn a_rustls_server_agrees_on_a_protocol_with_openssl_and_curl() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let addr = start_https(folder.path()).await;
        let request = folder.path().join("request");
        std::fs::write(&request, "GET / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").unwrap();
        let mut client = command(&format!(
            "openssl s_client -connect {addr} -CAfile cert.pem -verify_return_error -alpn http/1.1 -ign_eof"
        ));
        let transcript = stdout(client.current_dir(&folder).stdin(std::fs::File::open(request).unwrap())).await;
        assert!(
            ["ALPN protocol: http/1.1", "200 OK", "\r\n\r\nhello"].iter().all(|part| transcript.contains(part)),
            "{transcript}"
        );
        let mut curl =
            command(&format!("curl -sSf --noproxy * --cacert cert.pem -w /%{{http_version}} https://{addr}/"));
        assert_eq!(stdout(curl.current_dir(&folder)).await, "hello/2");
    });
}

#[test]
fn a_rustls_client_talks_to_openssls_server() {
    run(async {
        let (folder, mut roots) = (tempfile::tempdir().unwrap(), RootCertStore::empty());
        roots.add(certify(folder.path()).await).unwrap();
        let mut server =
            command("openssl s_server -accept 127.0.0.1:0 -cert cert.pem -key key.pem -alpn http/1.1 -www");
        let (mut server, mut line) =
            (server.current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap(), String::new());
        while !line.starts_with("ACCEPT ") {
            line.clear();
            assert!(server.stdout.as_mut().unwrap().read_line(&mut line).await.unwrap() > 0);
        }
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let stream = TcpStream::connect(line["ACCEPT ".len()..].trim()).await.unwrap();
        let mut tls =
            TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), stream).await.unwrap();
        assert_eq!(tls.get_ref().1.alpn_protocol(), Some(&b"http/1.1"[..]));
        let mut status = [0; 15];
        tls.write_all(b"GET / HTTP/1.0\r\n\r\n").await.and(tls.read_exact(&mut status).await).unwrap();
        assert_eq!(&status, b"HTTP/1.0 200 ok");
    });
}
