//! Redis's own tools against the example `kv_server`.

use crate::{command, run, stdout};
use ringloop::process::Command;
use std::process::Stdio;

#[test]
fn redis_cli_and_redis_benchmark_work_and_their_writes_survive_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let mut cargo = std::process::Command::new(env!("CARGO"));
    let build = cargo
        .args("build --quiet --all-features --example kv_server --message-format=json".split(' '))
        .current_dir("../..");
    let messages = String::from_utf8(build.output().unwrap().stdout).unwrap();
    let program =
        messages.rsplit_once(r#""executable":""#).expect("kv_server did not build").1.split('"').next().unwrap();
    run(async {
        for expected in ["3000\n", "6000\n"] {
            let mut server = Command::new(program);
            server
                .args(["127.0.0.1:0", "--data", "data"])
                .current_dir(&folder)
                .stdout(Stdio::piped())
                .kill_on_drop(true);
            let (mut server, mut line) = (server.spawn().unwrap(), String::new());
            server.stdout.as_mut().unwrap().read_line(&mut line).await.unwrap();
            let port = line.trim().rsplit(':').next().unwrap();
            let report =
                stdout(&mut command(&format!("redis-benchmark -p {port} -q -n 3000 -c 10 -P 10 -t ping,set,get")))
                    .await;
            assert_eq!(report.matches("requests per second").count(), 4, "{report}");
            let increments = std::fs::write(folder.path().join("input"), "incr n\r\n".repeat(3000));
            let input = increments.and_then(|()| std::fs::File::open(folder.path().join("input"))).unwrap();
            stdout(command(&format!("redis-cli -p {port} --pipe")).stdin(input)).await;
            assert_eq!(stdout(&mut command(&format!("redis-cli -p {port} get n"))).await, expected);
            server.kill().await.unwrap();
        }
    });
}
