//! Cutting links, slowing them, and making them lose and double datagrams.

use crate::hosts::{HOUR, echo_host, echoes, ip, settle, simulate};
use crate::support::*;
use ringloop::net::{TcpListener, TcpStream, UdpSocket};
use ringloop::spawn;
use ringloop::testing::{Link, Simulation, link};
use ringloop::time::{now, sleep, timeout};
use std::io::ErrorKind;
use std::net::IpAddr;

const TEST: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

/// Two sockets of the test, on different addresses, and the link from the first to the second.
async fn datagram_pair() -> (UdpSocket, UdpSocket, Link) {
    let [near, far] = [UdpSocket::bind("127.0.0.1:1").await.unwrap(), UdpSocket::bind("127.0.0.2:1").await.unwrap()];
    near.connect("127.0.0.2:1").await.and(far.connect("127.0.0.1:1").await).unwrap();
    (near, far, link(TEST, [127, 0, 0, 2].into()))
}

/// The numbers that arrive, of 0 to 199.
async fn arrivals(from: &UdpSocket, to: &UdpSocket) -> Vec<u8> {
    (0..200).for_each(|number| from.queue(&[number]).unwrap());
    let (mut numbers, mut byte) = (Vec::new(), [0]);
    while timeout(HOUR, to.recv(&mut byte)).await.is_ok() {
        numbers.push(byte[0]);
    }
    numbers
}

#[test]
fn a_cut_holds_streams_and_connects_until_it_heals_and_spares_other_links() {
    simulate(async || {
        let (_hosts, way) = ([1, 2].map(|number| echo_host(ip(number))), link(TEST, ip(1)));
        let mut stream = TcpStream::connect((ip(1), 7)).await.unwrap();
        way.set_latency(millis(1)..millis(20));
        stream.write_all(b"on its way, ").await.unwrap();
        way.cut();
        stream.write_all(b"cut, ").await.unwrap();
        let mut connecting = spawn(TcpStream::connect((ip(1), 7)));
        assert!(timeout(HOUR, stream.recv()).await.is_err() && timeout(HOUR, &mut connecting).await.is_err());
        echoes(&mut TcpStream::connect((ip(2), 7)).await.unwrap()).await.unwrap();

        way.heal();
        let mut echoed = String::new();
        stream
            .write_all(b"healed")
            .await
            .and(stream.shutdown().await)
            .and(stream.read_to_string(&mut echoed).await)
            .unwrap();
        assert_eq!(echoed, "on its way, cut, healed");
        echoes(&mut connecting.await.unwrap().unwrap()).await.unwrap();
    });
}

#[test]
fn a_cut_in_one_direction_leaves_the_other_as_much_as_tcp_would() {
    simulate(async || {
        let listener = TcpListener::bind("127.0.0.2:1").await.unwrap();
        let mut near = TcpStream::connect("127.0.0.2:1").await.unwrap();
        let (mut far, back) = (listener.accept().await.unwrap().0, link([127, 0, 0, 2].into(), TEST));
        back.cut();
        near.write_all(b"x").await.and(far.read_exact(&mut [0]).await).unwrap();
        assert!(timeout(HOUR, TcpStream::connect("127.0.0.2:1")).await.is_err());

        let mut reading = spawn(async move { far.read_to_end(&mut Vec::new()).await.unwrap() });
        assert!(timeout(HOUR, near.write_all(&vec![0; 6 << 20])).await.is_err());
        back.heal();
        near.shutdown().await.unwrap();
        assert_eq!((&mut reading).await.unwrap(), 6 << 20);
        // The connect that was given up leaves nothing behind.
        assert!(timeout(HOUR, listener.accept()).await.is_err());
    });
}

#[test]
fn a_cut_makes_datagrams_vanish_in_its_direction() {
    simulate(async || {
        let (near, far, way) = datagram_pair().await;
        way.set_latency(millis(5)..millis(5));
        near.send(b"on its way").await.unwrap();
        way.cut();
        assert_eq!((arrivals(&near, &far).await.len(), arrivals(&far, &near).await.len()), (0, 200));
        near.send(b"sent in the cut").await.unwrap();
        way.heal();
        assert_eq!(arrivals(&near, &far).await, Vec::from_iter(0..200));
    });
}

#[test]
fn datagrams_are_lost_doubled_and_reordered_only_as_asked() {
    simulate(async || {
        let (near, far, way) = datagram_pair().await;
        way.set_loss(0.5);
        let left = arrivals(&near, &far).await;
        assert!((60..140).contains(&left.len()) && left.is_sorted_by(|one, next| one < next));
        way.set_loss(0.0);
        way.set_duplication(1.0);
        assert_eq!(arrivals(&near, &far).await, Vec::from_iter((0..200).flat_map(|number| [number; 2])));
        way.set_duplication(0.0);
        way.set_latency(millis(1)..millis(9));
        let mut shuffled = arrivals(&near, &far).await;
        assert!(!shuffled.is_sorted());
        shuffled.sort();
        assert_eq!(shuffled, Vec::from_iter(0..200));
    });
    assert!(panic_message(|| simulate(async || link(TEST, TEST).set_loss(1.5))).contains("from 0 to 1"));
    assert!(
        panic_message(|| Simulation::new().real_network(true).run(async || drop(link(TEST, TEST))))
            .contains("real_network")
    );
}

#[test]
fn each_direction_takes_its_own_latency() {
    simulate(async || {
        let (_server, start) = (echo_host(ip(1)), now());
        link(TEST, ip(1)).set_latency(millis(30)..millis(30));
        link(ip(1), TEST).set_latency(millis(10)..millis(10));
        let mut stream = TcpStream::connect((ip(1), 7)).await.unwrap();
        assert_eq!(now() - start, millis(40));
        for len in [1, 500_000] {
            let start = now();
            stream.write_all(&vec![0; len]).await.and(stream.read_exact(&mut vec![0; len]).await).unwrap();
            assert_eq!(now() - start, millis(40));
        }
    });
}

#[test]
fn a_stream_of_any_size_stays_whole_on_a_link_that_does_its_worst() {
    let bytes = pattern(8 << 20);
    Simulation::new().seeds(0..3).run(async || {
        let (_server, ways) = (echo_host(ip(1)), [link(TEST, ip(1)), link(ip(1), TEST)]);
        for way in ways {
            way.set_latency(millis(0)..millis(50));
            way.set_loss(0.5);
            way.set_duplication(0.5);
            spawn(async move {
                loop {
                    sleep(millis(ringloop::testing::random() % 60)).await;
                    way.cut();
                    sleep(millis(ringloop::testing::random() % 60)).await;
                    way.heal();
                }
            });
        }
        let ((mut reader, mut writer), mut echoed) =
            (TcpStream::connect((ip(1), 7)).await.unwrap().into_split(), Vec::new());
        let write = async { writer.write_all(&bytes).await.and(writer.shutdown().await) };
        ringloop::try_join!(write, reader.read_to_end(&mut echoed)).unwrap();
        assert!(echoed == bytes);
    });
}

#[test]
fn a_reset_of_a_links_connections_reaches_both_ends_of_those_and_no_others() {
    simulate(async || {
        let (listener, _other) = (TcpListener::bind("127.0.0.2:1").await.unwrap(), echo_host(ip(1)));
        let mut spared = TcpStream::connect((ip(1), 7)).await.unwrap();
        let ways = [link(TEST, [127, 0, 0, 2].into()), link([127, 0, 0, 2].into(), TEST)];
        for way in ways {
            let mut near = TcpStream::connect("127.0.0.2:1").await.unwrap();
            let mut far = listener.accept().await.unwrap().0;
            way.cut();
            way.reset_connections();
            assert_eq!([kind(near.recv().await), kind(far.recv().await)], [ErrorKind::ConnectionReset; 2]);
            way.heal();
        }
        settle().await;
        echoes(&mut spared).await.unwrap();
    });
}
