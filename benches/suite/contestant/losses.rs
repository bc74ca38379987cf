//! What a runtime loses when a timeout cancels its reads and accepts, while a thread sends at about the same pace.

use super::{Runtime, bind};
use std::io::{self, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

const LIMIT: Duration = Duration::from_millis(1);
const EVENTS: usize = 2000;
const MESSAGE: [u8; 8] = *b"01234567";

/// Some timers round up to the next millisecond, so the gaps reach past twice the limit.
fn at_random_gaps(mut event: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..EVENTS).try_for_each(|_| {
        thread::sleep(LIMIT.mul_f64(2.2 * random.f64()));
        event()
    })
}

pub async fn bytes<R: Runtime>() -> io::Result<usize> {
    let listener = bind()?;
    let mut client = TcpStream::connect(listener.local_addr()?)?;
    client.set_nodelay(true)?;
    let mut stream = R::accept(&R::adopt(listener)?).await?;
    let sender = thread::spawn(move || at_random_gaps(|| client.write_all(&MESSAGE)));
    let (mut received, mut timeouts) = (0, 0);
    loop {
        match R::timeout(LIMIT, R::read(&mut stream)).await.transpose()? {
            Some(0) => break,
            Some(count) => received += count,
            None => timeouts += 1,
        }
    }
    sender.join().expect("the sender panicked")?;
    Ok(lost(EVENTS * MESSAGE.len(), received, timeouts))
}

pub async fn connections<R: Runtime>() -> io::Result<usize> {
    const LAST_TRIES: usize = 50;
    let listener = bind()?;
    let addr = listener.local_addr()?;
    let listener = R::adopt(listener)?;
    let connector = thread::spawn(move || at_random_gaps(|| TcpStream::connect(addr).map(drop)));
    let (mut accepted, mut timeouts, mut tries_left) = (0, 0, LAST_TRIES);
    while tries_left > 0 {
        match R::timeout(LIMIT, R::accept(&listener)).await.transpose()? {
            Some(_) => accepted += 1,
            None if connector.is_finished() => tries_left -= 1,
            None => timeouts += 1,
        }
    }
    connector.join().expect("the connector panicked")?;
    Ok(lost(EVENTS, accepted, timeouts))
}

fn lost(sent: usize, received: usize, timeouts: usize) -> usize {
    assert!(timeouts > 0, "no call was cancelled, so the run shows nothing");
    sent.checked_sub(received).expect("more arrived than was sent")
}
