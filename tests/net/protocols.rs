use crate::support::*;
use ringloop::net::{Protocol, TcpListener, TcpStream, Transport, create_connection, create_server};
use std::io;

/// Notes its callbacks.
struct Recorder {
    log: Log<String>,
    stays_open: bool,
}

impl Protocol for Recorder {
    fn connection_made(&mut self, _: &Transport) {
        self.log.push("made".into());
    }

    fn data_received(&mut self, transport: &Transport, data: &[u8]) {
        assert!(data != b"panic");
        self.log.push(data.escape_ascii().to_string());
        transport.write(data).unwrap();
    }

    fn eof_received(&mut self, _: &Transport) -> bool {
        self.log.push("eof".into());
        self.stays_open
    }

    fn pause_writing(&mut self, _: &Transport) {
        self.log.push("pause".into());
    }

    fn resume_writing(&mut self, _: &Transport) {
        self.log.push("resume".into());
    }

    fn connection_lost(&mut self, error: Option<io::Error>) {
        self.log.push(format!("lost {:?}", error.map(|error| error.kind())));
    }
}

async fn connected(stays_open: bool) -> (Transport, TcpStream, Log<String>) {
    let (listener, log) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Log::new());
    let transport =
        create_connection(listener.local_addr().unwrap(), Recorder { log: log.clone(), stays_open }).await.unwrap();
    assert_eq!((log.take(), transport.peer_addr().unwrap()), (vec!["made".to_owned()], listener.local_addr().unwrap()));
    (transport, listener.accept().await.unwrap().0, log)
}

async fn expect(log: &Log<String>, calls: &[&str]) {
    until(|| log.len() >= calls.len()).await;
    turns(3).await;
    assert_eq!(log.take(), calls);
}

#[test]
fn a_servers_protocol_is_called_in_order_and_lost_once_however_it_ends() {
    run(async {
        let (log, reports) = (Log::new(), collect_reports(&ringloop::Handle::current()));
        let shared = log.clone();
        let server =
            create_server("127.0.0.1:0", move || Recorder { log: shared.clone(), stays_open: false }).await.unwrap();
        let connect = async || TcpStream::connect(server.local_addr().unwrap()).await.unwrap();
        let (mut client, mut reply) = (connect().await, String::new());
        client
            .write_all(b"hi")
            .await
            .and(client.shutdown().await)
            .and(client.read_to_string(&mut reply).await)
            .unwrap();
        expect(&log, &["made", &reply, "eof", "lost None"]).await;

        let client = connect().await;
        expect(&log, &["made"]).await;
        client.abort();
        expect(&log, &["lost Some(ConnectionReset)"]).await;

        let _client = connect().await;
        expect(&log, &["made"]).await;
        server.cancel_clients();
        expect(&log, &["lost Some(ConnectionAborted)"]).await;

        connect().await.write_all(b"panic").await.unwrap();
        expect(&log, &["made", "lost Some(ConnectionAborted)"]).await;
        assert_eq!(reports.take().len(), 1);
    });
}

#[test]
fn flow_control_works_both_ways_and_a_close_sends_what_is_queued() {
    run(async {
        let ((transport, mut peer, log), flood) = (connected(true).await, pattern(48 << 20));
        transport.pause_reading();
        peer.write_all(b"held").await.and(peer.shutdown().await).unwrap();
        transport.write(&flood).unwrap();
        expect(&log, &["pause"]).await;
        peer.read_exact(&mut vec![0; flood.len()]).await.unwrap();
        expect(&log, &["resume"]).await;
        transport.resume_reading();
        expect(&log, &["held", "eof"]).await;

        transport.write(&flood).unwrap();
        transport.close();
        assert!(transport.is_closing() && transport.write(b"late").is_err());
        assert_eq!(peer.read_to_end(&mut Vec::new()).await.unwrap(), 4 + flood.len());
        expect(&log, &["lost None"]).await;
    });
}

#[test]
fn an_abort_resets_and_a_half_close_leaves_receiving_open() {
    run(async {
        let (transport, mut peer, log) = connected(true).await;
        transport.write(&pattern(48 << 20)).unwrap();
        expect(&log, &["pause"]).await;
        transport.abort();
        expect(&log, &["lost None"]).await;
        assert_eq!(kind(peer.read_to_end(&mut Vec::new()).await), io::ErrorKind::ConnectionReset);

        let (transport, mut peer, log) = connected(false).await;
        transport.write(b"bye").and(transport.write_eof()).unwrap();
        assert_eq!(peer.read_to_end(&mut Vec::new()).await.unwrap(), 3);
        drop(peer);
        expect(&log, &["eof", "lost None"]).await;
    });
}
