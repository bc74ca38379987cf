use crate::support::*;
use ringloop::sync::{broadcast, watch};

#[test]
fn every_receiver_gets_every_message_or_is_told_how_many_it_missed() {
    run(async {
        let (sender, mut prompt) = broadcast::channel(2);
        let mut slow = sender.subscribe();
        for message in 0..5 {
            let waiting = started(prompt.recv()).await;
            assert_eq!(sender.send(message).unwrap(), 2);
            drop(waiting);
            assert_eq!(prompt.recv().await, Ok(message));
        }
        drop(sender);
        assert_eq!(slow.recv().await.unwrap_err().lagged(), Some(3));
        assert_eq!((slow.recv().await, slow.recv().await), (Ok(3), Ok(4)));
        assert!(slow.recv().await.unwrap_err().is_closed());
    });
}

#[test]
fn a_message_is_freed_when_its_last_receiver_has_gone() {
    let ((sender, receiver), message) = (broadcast::channel(4), std::rc::Rc::new(()));
    sender.send(message.clone()).unwrap();
    drop(receiver);
    assert!(std::rc::Rc::strong_count(&message) == 1 && sender.send(message).is_err());
}

#[test]
fn a_watcher_sees_the_latest_value_even_after_the_sender_has_gone() {
    run(async {
        let (sender, mut receiver) = watch::channel(0);
        let waiting = started(receiver.changed()).await;
        sender.send(1).unwrap();
        drop(waiting);
        assert!(!sender.send_if_modified(|_| false) && receiver.has_changed().unwrap());
        assert!(panic_message(|| (receiver.borrow(), sender.send(9))).contains("drop each `watch::Ref`"));
        sender.send_modify(|value| *value += 1);
        drop(sender);
        receiver.changed().await.unwrap();
        assert_eq!(*receiver.wait_for(|&value| value == 2).await.unwrap(), 2);
        assert!(receiver.changed().await.is_err());
    });
}
