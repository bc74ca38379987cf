//! Peeking, separators, packets, and writes that take a part.

use crate::kinds::*;
use crate::support::*;
use ringloop::net::{TcpStream, UnixStream};
use socket2::{Domain, Socket, Type};
use std::io::ErrorKind::{InvalidData, InvalidInput};
use std::os::fd::OwnedFd;

#[test]
fn peeking_again_shows_what_has_come_since() {
    on_each_kind(async |mut reader, mut writer| {
        let mut place = [0; 5];
        writer.write_all(b"ab").await.unwrap();
        assert_eq!(reader.peek(&mut place).await.unwrap(), 2);
        writer.write_all(b"cde").await.unwrap();
        while reader.peek(&mut place).await.unwrap() < 5 {}
        drop(writer);
        assert_eq!((&place, &read_all(reader).await[..]), (b"abcde", &b"abcde"[..]));
    });
}

#[test]
fn a_separator_is_found_across_arrivals_and_timeouts() {
    on_each_kind(async |mut reader, mut writer| {
        let mut head = Vec::new();
        for piece in ["a\r\n\r", "b\r", "\n", "\r"] {
            writer.write_all(piece.as_bytes()).await.unwrap();
            assert!(
                ringloop::time::timeout(millis(1), reader.read_until_separator(b"\r\n\r\n", &mut head)).await.is_err()
            );
        }
        writer.write_all(b"\n123456\r\n\r\nend\r\n").await.unwrap();
        assert_eq!(reader.read_until_separator(b"\r\n\r\n", &mut head).await.unwrap(), 9);
        assert_eq!(head, b"a\r\n\rb\r\n\r\n");

        reader.set_line_limit(5);
        assert_eq!(kind(reader.read_until_separator(b"\r\n\r\n", &mut head).await), InvalidData);
        reader.set_line_limit(6);
        assert_eq!(reader.read_until_separator(b"\r\n\r\n", &mut head).await.unwrap(), 10);
        assert_eq!(kind(reader.read_until_separator(b"", &mut head).await), InvalidInput);
        drop(writer);
        assert_eq!(reader.read_until_separator(b"\r\n\r\n", &mut head).await.unwrap(), 5);
    });
}

#[test]
fn a_packet_socket_gives_every_packet_whole() {
    run(async {
        let (ours, peer) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None).unwrap();
        let (mut ours, large) = (UnixStream::from(OwnedFd::from(ours)), pattern(100_000));
        [&b"a"[..], b"b", &large, b"c"].into_iter().for_each(|packet| _ = peer.send(packet).unwrap());
        let (mut bytes, mut place) = (Vec::<u8>::new(), vec![0; 20_000]);
        while bytes.len() < 100_003 {
            let len = ours.read(&mut place).await.unwrap();
            bytes.extend(&place[..len]);
        }
        assert!(bytes == [b"ab", &large[..], b"c"].concat());
    });
}

#[test]
fn write_some_can_be_retried_after_a_timeout_without_sending_twice() {
    on_each_kind(async |reader, mut writer| {
        let (message, mut taken) = (pattern(FLOOD), 0);
        while let Ok(count) = ringloop::time::timeout(millis(5), writer.write_some(&message[taken..])).await {
            taken += count.unwrap();
        }
        assert!(taken < FLOOD && writer.queued() <= 320 << 10);
        let reading = ringloop::spawn(read_all(reader));
        while taken < FLOOD {
            taken += writer.write_some(&message[taken..]).await.unwrap();
        }
        writer.shutdown().await.unwrap();
        assert!(reading.await.unwrap() == message);
    });
}

#[test]
fn the_halves_of_a_tcp_stream_know_their_socket() {
    run(async {
        let (ours, peer) = mixed_pair();
        let (reader, writer) = TcpStream::from(OwnedFd::from(peer)).into_split();
        assert_eq!(reader.peer_addr().unwrap(), ours.local_addr().unwrap());
        assert_eq!(writer.local_addr().unwrap(), ours.peer_addr().unwrap());
        writer.set_nodelay(true).unwrap();
        assert!(TcpStream::reunite(reader, writer).unwrap().nodelay().unwrap());
        connected(Kind::Unix).await.0.peer_addr().unwrap_err();
    });
}
