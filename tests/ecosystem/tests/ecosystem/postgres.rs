//! tokio-postgres against a PostgreSQL of the test's own, in a temporary folder.

use crate::{command, run, stdout};
use ringloop::net::UnixStream;
use ringloop::process::Command;
use std::path::Path;
use std::process::Stdio;

const NOBODY: u32 = 65_534;

/// One of the server's programs, from where Debian puts them, or else from `PATH`. They refuse to run as root.
fn postgres(words: &str, folder: &Path) -> Command {
    let newest =
        std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().map(|entry| entry.unwrap().path()).max();
    let mut command = command(&newest.map_or(words.to_owned(), |version| format!("{}/bin/{words}", version.display())));
    // SAFETY: the call takes no pointers.
    if unsafe { libc::geteuid() } == 0 {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).env("LC_ALL", "C");
    command
}

#[test]
fn queries_run_on_a_real_server() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        stdout(&mut postgres("initdb --no-sync --auth=trust --username=tester data", folder.path())).await;
        let mut server = postgres("postgres -D data -c listen_addresses= -p 5432 -k", folder.path());
        let (mut server, mut log) = (server.arg(folder.path()).stderr(Stdio::piped()).spawn().unwrap(), String::new());
        while !log.contains("ready to accept connections") {
            assert!(server.stderr.as_mut().unwrap().read_line(&mut log).await.unwrap() > 0, "{log}");
        }

        let stream = UnixStream::connect(folder.path().join(".s.PGSQL.5432")).await.unwrap();
        let config: tokio_postgres::Config = "user=tester dbname=postgres".parse().unwrap();
        let (client, connection) = config.connect_raw(stream, tokio_postgres::NoTls).await.unwrap();
        let connection = ringloop::spawn(connection);
        let (many, one) = ringloop::try_join!(
            client.query("select n from generate_series(1, $1::int) n", &[&50_000]),
            client.query_one("select upper($1::text)", &[&"ring"]),
        )
        .unwrap();
        assert!(many.iter().map(|row| row.get::<_, i32>(0)).eq(1..=50_000) && one.get::<_, &str>(0) == "RING");
        drop(client);
        connection.await.unwrap().unwrap();

        // SAFETY: no pointers; the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(server.id().unwrap() as i32, libc::SIGINT) };
        assert!(server.wait_with_output().await.unwrap().status.success());
    });
}
