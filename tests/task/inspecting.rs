use crate::support::*;
use ringloop::net::{Protocol, TcpListener, Transport, UnixListener, lookup_host, start_server, start_unix_server};
use ringloop::net::{create_connection, create_server, create_unix_connection, create_unix_server};
use ringloop::per_core::PerCore;
use ringloop::sync::Mutex;
use ringloop::task::{JoinSet, TaskGroup, TaskState, shield, spawn_background, spawn_blocking};
use ringloop::time::{now, sleep, timeout};
use ringloop::{Handle, IoLoop, spawn};
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const ANY_PORT: &str = "127.0.0.1:0";

#[test]
fn debug_shows_a_tasks_name_and_state() {
    run(async {
        let task = spawn(pending::<()>());
        assert_eq!(format!("{task:?}"), "Task { state: Ready }");
        task.set_name("idler");
        turns(1).await;
        assert_eq!(format!("{task:?}"), "Task { name: \"idler\", state: Waiting }");
        task.cancel();
        assert_eq!(task.info().state(), TaskState::Cancelling);
        turns(1).await;
        assert_eq!(format!("{task:?}"), "Task { name: \"idler\", state: Done }");
        drop(task);
        assert_eq!(spawn(pending::<()>()).info().name(), None, "a name ends with its task");
    });
}

#[test]
fn the_dump_says_where_each_task_began_and_what_it_waits_for() {
    run_with(IoLoop::builder().debug(true).slow_callback_duration(Duration::MAX), async {
        let ((mut stream, _peer), lock) = (loopback_pair().await, Rc::new(Mutex::new(())));
        let (_held, contested) = (lock.lock().await, lock.clone());
        let line = line!() + 1;
        spawn(sleep(Duration::MAX)).set_name("sleeper");
        spawn(async move { timeout(Duration::MAX, stream.recv()).await });
        spawn(async move { drop(contested.lock().await) });
        spawn(pending::<()>());
        turns(1).await;
        let tasks = Handle::current().dump_tasks();
        let reasons: Vec<_> = tasks.iter().map(|task| task.waiting_for().unwrap()).collect();
        assert_eq!(reasons, ["a timer", "bytes to read", "a mutex", "a future from outside ringloop"]);
        assert_eq!(tasks[0].to_string(), format!("sleeper: waiting for a timer (spawned at {}:{line}:9)", file!()));
    });
}

/// Evaluates the expression, which must be on one line, and checks that the dump gives that line for each new task.
macro_rules! assert_spawned_here {
    ($($starts:expr),+) => {$(
        let before = lines_of_tasks();
        let _kept = $starts;
        turns(2).await;
        let (mut expected, after) = (before.clone(), lines_of_tasks());
        expected.resize(after.len().max(before.len() + 1), line!());
        assert_eq!(after, expected);
    )+};
}

fn lines_of_tasks() -> Vec<u32> {
    let locations = Handle::current().dump_tasks().into_iter().map(|task| task.location().unwrap());
    let mut lines: Vec<_> = locations.inspect(|at| assert_eq!(at.file(), file!())).map(|at| at.line()).collect();
    lines.sort_unstable();
    lines
}

struct Silent;

impl Protocol for Silent {
    fn data_received(&mut self, _: &Transport, _: &[u8]) {}
}

#[test]
fn every_way_to_spawn_gives_the_users_line() {
    run_with(IoLoop::builder().debug(true).slow_callback_duration(Duration::MAX), async {
        let (never, remote, folder) =
            (pending::<io::Result<()>>, Handle::current().remote(), tempfile::tempdir().unwrap());
        let (group, mut set, path) = (TaskGroup::new(), JoinSet::new(), |name| folder.path().join(name));
        let gate = Arc::new(std::sync::OnceLock::new());
        let _open = OnDrop(|| _ = gate.set(()));
        let job = || {
            let gate = gate.clone();
            move || Ok(gate.wait()).copied()
        };
        let tcp = std::net::TcpListener::bind(ANY_PORT).unwrap();
        let _unix = std::os::unix::net::UnixListener::bind(path("plain")).unwrap();
        let (tcp, stream, handler) = (tcp.local_addr().unwrap(), mixed_pair(), move |_, _| never());

        assert_spawned_here!(spawn(never()), Handle::current().spawn(never()), spawn_background(never()));
        assert_spawned_here!(spawn_blocking(job()), Handle::current().spawn_blocking(job()), set.spawn_blocking(job()));
        assert_spawned_here!(group.spawn(never()), group.spawner().spawn(never()));
        assert_spawned_here!(set.spawn(never()), set.extend([never()]));
        assert_spawned_here!(started(shield(never())).await, remote.spawn(never));
        assert_spawned_here!(stream.0.hand_over(&remote, move |_| never()).await);
        assert_spawned_here!(start_server(ANY_PORT, handler).await, create_server(ANY_PORT, || Silent).await);
        assert_spawned_here!(TcpListener::bind(ANY_PORT).await.unwrap().serve(handler));
        assert_spawned_here!(start_unix_server(path("a"), move |_, _| never()).await);
        assert_spawned_here!(create_unix_server(path("b"), || Silent).await);
        assert_spawned_here!(UnixListener::bind(path("c")).unwrap().serve(move |_, _| never()));
        assert_spawned_here!(create_connection(tcp, Silent).await, create_unix_connection(path("plain"), Silent).await);
    });
}

#[test]
fn a_task_that_a_library_starts_has_the_line_of_the_job_that_was_running() {
    async fn start_two() -> Vec<u32> {
        let _collected: JoinSet<()> = [pending()].into_iter().collect();
        let _lookup = started(lookup_host("localhost:80")).await;
        lines_of_tasks()
    }
    with_deadline(|| {
        let settings = IoLoop::builder().on_stall(Duration::MAX, |_| {});
        assert_eq!(settings.build().unwrap().run_until_complete(start_two()), [line!(); 2]);
        let in_task = async { (spawn(start_two()).await.unwrap(), line!()) };
        let (lines, line) = settings.build().unwrap().run_until_complete(in_task);
        assert_eq!(lines, [line; 3]);
        let (per_core, main) = (PerCore::new(1).builder(settings), async |_| io::Result::Ok(start_two().await));
        assert_eq!(per_core.run(main).unwrap(), [Some(vec![line!(); 2])]);
    });
}

#[test]
fn a_connections_task_and_those_that_it_spawns_name_the_client() {
    run_with(IoLoop::builder().debug(true).slow_callback_duration(Duration::MAX), async {
        let handler = async |stream, _| Ok(spawn(hold(stream)).await?);
        let (server, line) = (start_server(ANY_PORT, handler).await.unwrap(), line!());
        let peers = [(); 2].map(|()| std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap());
        until(|| Handle::current().stats().tasks() == 5).await;
        spawn(pending::<()>());
        let tasks = Handle::current().dump_tasks();
        for peer in peers.iter().map(|peer| peer.local_addr().unwrap().to_string()) {
            let serving: Vec<_> = tasks.iter().filter(|task| task.client() == Some(&peer)).collect();
            assert_eq!(Vec::from_iter(serving.iter().map(|task| task.location().unwrap().line())), [line, line - 1]);
            assert!(serving[0].to_string().contains(&format!("(serving {peer}, spawned at {}:", file!())));
        }
        assert_eq!(tasks.iter().filter(|task| task.client().is_none()).count(), 2);
    });
}

#[test]
fn only_debug_mode_warns_of_a_slow_job_and_it_names_the_job() {
    for debug in [true, false] {
        let io_loop = IoLoop::builder().debug(debug).slow_callback_duration(millis(1)).build().unwrap();
        let (handle, stall) = (io_loop.handle(), || std::thread::sleep(millis(5)));
        let reports = collect_reports(&handle);
        handle.spawn(async move { stall() }).set_name("hog");
        handle.call_soon(stall);
        io_loop.run_until_complete(async move { stall() });
        let reports = reports.take();
        let starts =
            ["task \"hog\", spawned at tests/", "a callback, scheduled at tests/", "the main future held the loop"];
        assert_eq!(reports.len(), if debug { 3 } else { 0 });
        assert!(reports.iter().zip(starts).all(|(report, start)| report.starts_with(start)), "{reports:?}");
    }
}

#[test]
fn counters_follow_what_the_loop_holds() {
    run_with(IoLoop::builder().recv_buffers(8, 1024), async {
        let (stats, (mut ours, mut peer)) = (|| Handle::current().stats(), loopback_pair().await);
        let _nap = started(sleep(Duration::MAX)).await;
        spawn(pending::<()>());
        assert!(poll_once(ours.recv()).await.is_pending());
        let before = stats();
        assert_eq!(
            (before.tasks(), before.timers(), before.operations_in_flight(), before.free_buffers()),
            (1, 1, 1, 8)
        );
        peer.write_all(b"x").await.unwrap();
        let _buf = ours.recv().await.unwrap();
        assert!(stats().free_buffers() == 7 && stats().system_calls() > before.system_calls());

        if skipped_without_io_uring("only a real ring lets a turn go without a system call") {
            return;
        }
        turns(2).await;
        let before = stats();
        turns(100).await;
        assert_eq!((stats().turns() - before.turns(), stats().system_calls()), (100, before.system_calls()));
    });
}

#[test]
fn virtual_time_jumps_past_idle_sockets_but_waits_for_jobs_and_files() {
    run_virtual(async {
        let (hour, (mut ours, mut peer)) = (Duration::from_secs(3600), loopback_pair().await);
        let start = now();
        assert!(timeout(hour, ours.recv()).await.is_err());
        peer.write_all(b"x").await.unwrap();
        timeout(millis(1), ours.recv()).await.unwrap().unwrap();
        timeout(millis(1), spawn_blocking(|| std::thread::sleep(millis(20)))).await.unwrap().unwrap();
        let folder = tempfile::tempdir().unwrap();
        timeout(millis(1), ringloop::fs::write(folder.path().join("file"), "x")).await.unwrap().unwrap();
        assert_eq!(now() - start, hour);
        sleep(hour).await;
        assert_eq!(now() - start, 2 * hour, "once those have ended, it jumps again");
    });
}
