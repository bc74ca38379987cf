//! TCP listeners and streams, and through them the stream engine.

#[path = "../support/mod.rs"]
mod support;

#[test]
fn bytes_make_the_round_trip() {
    support::run(async {
        let (mut ours, mut peer) = support::loopback_pair().await;
        peer.write_all(b"hello").await.unwrap();
        assert_eq!(ours.recv().await.unwrap().unwrap(), b"hello");
    });
}
