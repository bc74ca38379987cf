//! A text spinner turns beside a slow job, and is cancelled when the answer arrives.

#![forbid(unsafe_code)]

#[path = "support/cli.rs"]
mod cli;

use ringloop::time;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

const FRAME: Duration = Duration::from_millis(100);

/// Shows a spinner while it works out the answer.
#[derive(clap::Parser)]
#[command(name = "spinner")]
struct Args {
    /// Spin on a thread instead of in a task
    #[arg(long)]
    threads: bool,

    /// How long the job takes
    #[arg(long, value_name = "MILLIS", default_value_t = 2000)]
    millis: u64,
}

/// The spinner's line, which is wiped when this is dropped.
struct Line(usize);

impl Line {
    fn turn(&mut self) {
        self.0 += 1;
        show(&format!("{} thinking!", ['\\', '|', '/', '-'][self.0 % 4]));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        show("           \r");
    }
}

fn show(text: &str) {
    // If stdout has gone, printing the answer says so.
    _ = write!(io::stdout(), "\r{text}").and_then(|()| io::stdout().flush());
}

/// A task stops at its next await when it is cancelled, and its destructors run.
async fn with_a_task(job: Duration) -> u32 {
    let spinner = ringloop::spawn(async {
        let mut line = Line(0);
        loop {
            line.turn();
            time::sleep(FRAME).await;
        }
    });
    time::sleep(job).await;
    spinner.cancel();
    _ = spinner.await;
    42
}

/// A thread cannot be cancelled, so it has to watch for a sign.
fn with_a_thread(job: Duration) -> u32 {
    thread::scope(|scope| {
        let (_spinning, stop) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut line = Line(0);
            line.turn();
            while stop.recv_timeout(FRAME) == Err(RecvTimeoutError::Timeout) {
                line.turn();
            }
        });
        thread::sleep(job);
        42
    })
}

fn main() -> ExitCode {
    cli::main(|args: Args| {
        let job = Duration::from_millis(args.millis);
        let answer = if args.threads { with_a_thread(job) } else { ringloop::run(with_a_task(job))? };
        writeln!(io::stdout(), "Answer: {answer}")
    })
}
