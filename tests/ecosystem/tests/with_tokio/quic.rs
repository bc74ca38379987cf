use crate::run;
use crate::support::*;
use quinn::{ClientConfig, Endpoint, ServerConfig};

#[test]
fn quinn_echoes_on_a_stream() {
    run(async {
        let ((certificate, key), any_port) = (certify(), "127.0.0.1:0".parse().unwrap());
        let config = ServerConfig::with_single_cert(vec![certificate.clone()], key).unwrap();
        let (server, mut client) = (Endpoint::server(config, any_port).unwrap(), Endpoint::client(any_port).unwrap());
        client.set_default_client_config(ClientConfig::with_root_certificates(trusting(certificate).into()).unwrap());
        let addr = server.local_addr().unwrap();
        let echo = ringloop::spawn(async move {
            let connection = server.accept().await.unwrap().await.unwrap();
            let (mut send, mut receive) = connection.accept_bi().await.unwrap();
            tokio::io::copy(&mut receive, &mut send).await.unwrap();
            send.finish().unwrap();
            connection.closed().await
        });

        let connection = client.connect(addr, "localhost").unwrap().await.unwrap();
        let ((mut send, mut receive), message) = (connection.open_bi().await.unwrap(), b"0123456789".repeat(50_000));
        let sending = async { send.write_all(&message).await.map(|()| send.finish().unwrap()).unwrap() };
        assert!(ringloop::join!(sending, receive.read_to_end(message.len())).1.unwrap() == message);
        connection.close(7u8.into(), b"done");
        assert!(
            matches!(echo.await.unwrap(), quinn::ConnectionError::ApplicationClosed(close) if close.reason == "done")
        );
    });
}
