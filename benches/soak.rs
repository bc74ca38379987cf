//! Mixed traffic, churn, resets and timeouts, for ten minutes or the number of seconds given. Fails unless every byte
//! comes back, and memory and descriptors stay flat.

#[path = "suite/machine.rs"]
mod machine;

use ringloop::net::{TcpStream, UdpSocket, start_server};
use ringloop::task::TaskGroup;
use ringloop::time::{sleep, timeout};
use ringloop::{Handle, fs};
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const CLIENTS: usize = 100;
const PERIODS: u32 = 20;
/// What the caches and the allocator may still add after the first quarter of the run.
const ALLOWED_GROWTH_KIB: u64 = 16 * 1024;

fn brief() -> Duration {
    Duration::from_micros(fastrand::u64(..2000))
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let (reader, writer) = stream.split();
    if fastrand::bool() {
        while timeout(brief(), ringloop::io::copy(reader, writer)).await.is_err() {}
    } else {
        while let Ok(Some(buf)) = impatiently(async || reader.recv().await).await {
            _ = timeout(brief(), writer.send(buf)).await;
        }
    }
    if writer.flush().await.is_err() {
        stream.abort();
    }
    Ok(())
}

/// Drops `call` whenever it takes more than a moment, and makes it again.
async fn impatiently<T>(mut call: impl AsyncFnMut() -> T) -> T {
    loop {
        if let Ok(output) = timeout(brief(), call()).await {
            return output;
        }
    }
}

async fn converse(addr: SocketAddr, text: &[u8]) -> io::Result<()> {
    let mut stream = TcpStream::connect(addr).await?;
    for _ in 0..fastrand::u32(..20) {
        let message = &text[fastrand::usize(..1000)..][..fastrand::usize(1..2 << fastrand::u32(..18))];
        let mut echo = vec![0; message.len()];
        timeout(brief(), stream.write_all(message)).await.unwrap_or(Ok(()))?;
        if fastrand::u8(..30) == 0 {
            stream.abort();
            return Ok(());
        }
        impatiently(async || stream.read_exact(&mut echo).await).await?;
        assert!(echo == message, "the echo differs from what was sent");
    }
    // Some end cleanly, but not so many that they use up the ports.
    if fastrand::u8(..20) > 0 { stream.set_zero_linger() } else { Ok(()) }
}

async fn use_other_things(text: &[u8]) -> io::Result<()> {
    let (folder, socket, mut buf) = (tempfile::tempdir()?, UdpSocket::bind("127.0.0.1:0").await?, [0; 512]);
    let path = folder.path().join("file");
    fs::write(&path, &text[..100_000]).await?;
    _ = timeout(brief(), fs::read(&path)).await;
    assert!(ringloop::process::Command::new("cat").arg(path).output().await?.stdout == text[..100_000]);
    socket.send_to(&text[..512], socket.local_addr()?).await?;
    impatiently(async || socket.recv(&mut buf).await).await?;
    assert!(buf == text[..512]);
    sleep(Duration::from_millis(20)).await;
    Ok(())
}

/// Descriptors, and resident KiB.
fn usage() -> io::Result<(usize, u64)> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    Ok((std::fs::read_dir("/proc/self/fd")?.count(), kib.expect("there is a VmRSS line")))
}

async fn soak(time: Duration) -> io::Result<()> {
    let text: &[u8] = (0..300_000).map(|_| fastrand::u8(..)).collect::<Vec<_>>().leak();
    let server = start_server("127.0.0.1:0", |stream, _| echo(stream)).await?;
    let (addr, mut settled) = (server.local_addr()?, None);
    for period in 1..=PERIODS {
        let (mut clients, end) = (TaskGroup::new(), Instant::now() + time / PERIODS);
        for client in 0..CLIENTS {
            clients.spawn(async move {
                let mut count = 0;
                while Instant::now() < end {
                    if client == 0 { use_other_things(text).await } else { converse(addr, text).await }?;
                    count += 1;
                }
                io::Result::Ok(count)
            });
        }
        let count: u64 = clients.join().await?.iter().sum();
        sleep(Duration::from_millis(100)).await;
        let ((descriptors, kib), stats) = (usage()?, Handle::current().stats());
        println!("{period:>2}/{PERIODS}: {count} conversations, {descriptors} descriptors, {kib} KiB, {stats:?}");
        assert_eq!((server.connections(), stats.timers(), stats.operations_in_flight()), (0, 0, 1));
        if period >= PERIODS / 4 {
            let (first_descriptors, first_kib) = *settled.get_or_insert((descriptors, kib));
            assert!(descriptors == first_descriptors && kib <= first_kib + ALLOWED_GROWTH_KIB, "it grows");
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let seconds = std::env::args().nth(1).filter(|text| text != "--bench").map_or(Ok(600), |text| text.trim().parse());
    machine::announce_backend()?;
    ringloop::run(soak(Duration::from_secs(seconds.map_err(|_| io::Error::other("give the time in whole seconds"))?)))?
}
