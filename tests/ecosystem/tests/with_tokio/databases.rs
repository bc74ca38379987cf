//! Clients against servers of the test's own, on Unix sockets in temporary folders.

use crate::run;
use crate::support::*;
use redis::AsyncCommands;
use ringloop::process::{Child, Command};
use ringloop::task::JoinSet;
use sqlx::postgres::{PgConnectOptions, PgPool};
use std::path::Path;
use std::process::Stdio;

const NOBODY: u32 = 65_534;

async fn start_redis(folder: &Path) -> Child {
    let mut server = command("redis-server --port 0 --unixsocket socket --appendonly no");
    let mut server = server.current_dir(folder).stdout(Stdio::piped()).spawn().expect("see .ci/install");
    wait_for_line(server.stdout.as_mut().unwrap(), "ready to accept connections").await;
    server
}

#[test]
fn redis_serves_many_tasks_and_its_connection_manager_reconnects() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let mut server = start_redis(folder.path()).await;
        let client = redis::Client::open(format!("redis+unix://{}/socket", folder.path().display())).unwrap();
        let mut manager = client.get_connection_manager().await.unwrap();
        let increment = async |mut manager: redis::aio::ConnectionManager| manager.incr("n", 1).await.unwrap();
        let mut counts: Vec<u32> = JoinSet::from_iter((0..500).map(|_| increment(manager.clone()))).join_all().await;
        counts.sort_unstable();
        assert!(counts.into_iter().eq(1..=500));

        server.kill().await.unwrap();
        let _server = start_redis(folder.path()).await;
        // The call that finds the connection broken fails, and starts a new one.
        while manager.set::<_, _, ()>("word", "back").await.is_err() {}
        assert_eq!(manager.get::<_, String>("word").await.unwrap(), "back");
    });
}

/// One of PostgreSQL's programs, from where Debian puts them. They refuse to run as root.
fn postgres(words: &str, folder: &Path) -> Command {
    let versions = std::fs::read_dir("/usr/lib/postgresql").expect("see .ci/install");
    let newest = versions.map(|entry| entry.unwrap().path()).max().unwrap();
    let mut command = command(&format!("{}/bin/{words}", newest.display()));
    if std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).is_ok() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).env("LC_ALL", "C");
    command
}

#[test]
fn sqlx_runs_queries_and_transactions_through_its_pool() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let made = postgres("initdb --no-sync --auth=trust --username=tester data", folder.path()).output().await;
        assert!(made.unwrap().status.success());
        let mut server = postgres("postgres -D data -c listen_addresses= -p 5432 -k", folder.path());
        let mut server = server.arg(folder.path()).stderr(Stdio::piped()).spawn().unwrap();
        wait_for_line(server.stderr.as_mut().unwrap(), "ready to accept connections").await;

        let options = PgConnectOptions::new().socket(folder.path()).port(5432).username("tester").database("postgres");
        let pool = PgPool::connect_with(options).await.unwrap();
        sqlx::query("create table numbers (n int)").execute(&pool).await.unwrap();
        // More tasks than the pool has connections. Those with odd numbers roll back, in the transaction's destructor.
        let insert = async |pool: PgPool, number: i32| {
            let mut transaction = pool.begin().await.unwrap();
            sqlx::query("insert into numbers values ($1)").bind(number).execute(&mut *transaction).await.unwrap();
            if number % 2 == 0 {
                transaction.commit().await.unwrap();
            }
        };
        JoinSet::from_iter((0..40).map(|number| insert(pool.clone(), number))).join_all().await;
        let kept: Vec<i32> = sqlx::query_scalar("select n from numbers order by n").fetch_all(&pool).await.unwrap();
        assert!(kept.into_iter().eq((0..40).step_by(2)));
        pool.close().await;

        // SAFETY: no pointers; the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(server.id().unwrap() as i32, libc::SIGINT) };
        assert!(server.wait_with_output().await.unwrap().status.success());
    });
}
