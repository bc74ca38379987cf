//! A loop with a tokio runtime of its own.

use crate::sleeps_of_this_thread;
use crate::support::*;
use futures_util::FutureExt;
use ringloop::compat::{SendWrapper, run_with_tokio};
use ringloop::per_core::PerCore;
use ringloop::sync::Queue;
use ringloop::task::{spawn_background, spawn_blocking, yield_if_needed, yield_now};
use ringloop::{Builder, Handle, IoLoop};
use std::cell::{Cell, RefCell};
use std::future::{pending, poll_fn};
use std::io::{ErrorKind, Read, Write};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

fn settings() -> Builder {
    IoLoop::builder().tokio_runtime(true)
}

fn run_both<F: Future>(main: F) -> F::Output {
    run_with(settings(), main)
}

/// Runs `future` as one of tokio's tasks, starting once the loop has had time to park.
fn spawn_on_tokio<F: Future<Output: Send> + 'static>(future: F) -> tokio::task::JoinHandle<F::Output> {
    tokio::spawn(SendWrapper::new(async {
        let_the_loop_park().await;
        future.await
    }))
}

async fn let_the_loop_park() {
    tokio::time::sleep(millis(2)).await;
}

/// One of each runtime's timers, and a round trip between one of each runtime's sockets.
async fn use_timers_and_sockets() {
    ringloop::time::sleep(millis(1)).await;
    tokio::time::sleep(millis(1)).await;
    let (mut ours, theirs) = mixed_pair();
    theirs.set_nonblocking(true).unwrap();
    let mut theirs = tokio::net::TcpStream::from_std(theirs).unwrap();
    let (received, ()) = ringloop::join!(ours.recv(), async {
        let_the_loop_park().await;
        theirs.write_u8(7).await.unwrap();
    });
    ours.queue(&received.unwrap().unwrap()).unwrap();
    assert_eq!(theirs.read_u8().await.unwrap(), 7);
}

#[test]
fn tasks_of_either_runtime_use_the_timers_and_sockets_of_both() {
    for settings in
        [settings(), settings().busy_poll(millis(1)), settings().debug(true).slow_callback_duration(DEADLINE)]
    {
        run_with(settings, async {
            use_timers_and_sockets().await;
            ringloop::spawn(use_timers_and_sockets()).await.unwrap();
            ringloop::task::spawn_background(use_timers_and_sockets()).await.unwrap();
            spawn_on_tokio(use_timers_and_sockets()).await.unwrap();
        });
    }
}

#[test]
fn each_kind_of_work_from_a_tokio_task_wakes_a_parked_loop() {
    type Start = fn(oneshot::Sender<()>);
    let kinds: [Start; 6] = [
        |done| drop(ringloop::spawn(async { done.send(()) })),
        |done| drop(ringloop::task::spawn_background(async { done.send(()) })),
        |done| drop(Handle::current().call_soon(|| _ = done.send(()))),
        |done| drop(Handle::current().call_later(millis(1), || _ = done.send(()))),
        |done| Handle::current().remote().call_soon(|| _ = done.send(())).unwrap(),
        |done| done.send(()).unwrap(),
    ];
    run_both(async {
        // A later deadline is already in the ring.
        let _later = Handle::current().call_later(DEADLINE * 2, || {});
        for start in kinds {
            let (done, finished) = oneshot::channel();
            spawn_on_tokio(async move { start(done) });
            finished.await.unwrap();
        }
    });
}

#[test]
fn a_stream_that_a_tokio_task_drops_with_a_parked_read_closes() {
    run_both(async {
        let (mut ours, mut peer) = mixed_pair();
        assert!(poll_once(ours.recv()).await.is_pending());
        spawn_on_tokio(async move { drop(ours) });
        assert_eq!(tokio::task::spawn_blocking(move || peer.read(&mut [0]).unwrap()).await.unwrap(), 0);
    });
}

/// A send on a connected socket that reads ahead first looks through the ring's completions for a refusal.
#[test]
fn a_tokio_tasks_datagram_does_not_hide_other_completions_from_a_parked_loop() {
    run_both(async {
        let (mut ours, mut peer) = mixed_pair();
        let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let socket = Rc::new(ringloop::net::UdpSocket::bind("127.0.0.1:0").await.unwrap());
        socket.connect(silent.local_addr().unwrap()).await.unwrap();
        socket.set_read_ahead(true).unwrap();
        assert!(poll_once(socket.recv(&mut [0])).await.is_pending());
        let sender = socket.clone();
        drop(spawn_on_tokio(async move {
            peer.write_all(b"x").unwrap();
            sender.try_send(b"?").unwrap();
            hold::<()>(peer).await
        }));
        assert_eq!(ours.recv().await.unwrap().unwrap(), b"x");
    });
}

#[test]
fn receives_that_need_no_enter_do_not_run_out_of_buffers() {
    run_both(async {
        let (mut ours, mut peer) = mixed_pair();
        let client = std::thread::spawn(move || {
            for _ in 0..200 {
                peer.write_all(b"x").unwrap();
                peer.read_exact(&mut [0]).unwrap();
            }
        });
        let mut from_pool = 0;
        let buffers = Handle::current().stats().free_buffers();
        while let Some(buf) = ours.recv().await.unwrap() {
            from_pool += usize::from(Handle::current().stats().free_buffers() < buffers);
            ours.send(buf).await.unwrap();
        }
        client.join().unwrap();
        assert_eq!(from_pool, 200);
    });
}

#[test]
fn tasks_that_never_rest_starve_neither_runtime() {
    async fn drain_a_full_tokio_channel() {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        while sender.send(()).is_ok() && receiver.recv().await.is_some() {}
    }
    async fn drain_a_full_queue() {
        let queue = Queue::unbounded();
        while queue.try_put(()).is_ok() && queue.get().await.is_some() {}
    }
    async fn only_yield() {
        loop {
            yield_now().await;
        }
    }
    run_both(async {
        let busy = || -> [std::pin::Pin<Box<dyn Future<Output = ()>>>; 3] {
            [Box::pin(drain_a_full_tokio_channel()), Box::pin(drain_a_full_queue()), Box::pin(only_yield())]
        };
        for (ours, theirs) in busy().into_iter().zip(busy()) {
            let ours = ringloop::spawn(ours);
            use_timers_and_sockets().await;
            spawn_on_tokio(use_timers_and_sockets()).await.unwrap();
            assert!(ours.cancel());

            let theirs = tokio::spawn(SendWrapper::new(theirs));
            use_timers_and_sockets().await;
            assert!(!theirs.is_finished());
            theirs.abort();
        }
    });
}

/// Counts the polls of `future`.
async fn counted(polls: Arc<AtomicUsize>, future: impl Future<Output = ()>) {
    let mut future = pin!(future);
    poll_fn(|cx| {
        polls.fetch_add(1, Relaxed);
        future.as_mut().poll(cx)
    })
    .await;
}

#[test]
fn many_tasks_are_not_polled_for_nothing_for_lack_of_the_other_runtimes_budget() {
    const TASKS: usize = 2000;
    run_both(async {
        let polls = Arc::new(AtomicUsize::new(0));
        let use_tokio = || counted(polls.clone(), tokio::task::coop::consume_budget());
        for task in Vec::from_iter((0..TASKS).map(|_| ringloop::spawn(use_tokio()))) {
            task.await.unwrap();
        }
        assert_eq!(polls.swap(0, Relaxed), TASKS);

        let use_ringloop = || counted(polls.clone(), async { Queue::unbounded().put(()).await.unwrap() });
        for task in Vec::from_iter((0..TASKS).map(|_| tokio::spawn(SendWrapper::new(use_ringloop())))) {
            task.await.unwrap();
        }
        assert_eq!(polls.load(Relaxed), TASKS);
    });
}

/// Spends all of the running task's tokio budget, and returns how much that was.
fn spend_all_of_tokios_budget() -> usize {
    let spend = || pin!(tokio::task::coop::consume_budget()).poll(&mut Context::from_waker(Waker::noop()));
    (0..1000).take_while(|_| spend().is_ready()).count()
}

#[test]
fn each_kind_of_job_has_a_tokio_budget_of_its_own() {
    run_both(async {
        let (theirs, budgets) = (tokio::spawn(async { spend_all_of_tokios_budget() }).await.unwrap(), Log::new());
        let note = || {
            let budgets = budgets.clone();
            move || budgets.push(spend_all_of_tokios_budget())
        };
        for (first, second) in (0..300).map(|_| (note(), note())) {
            ringloop::spawn(async move { first() });
            spawn_background(async move { second() });
            Handle::current().call_soon(note());
        }
        turns(1).await;
        note()();
        while budgets.len() < 901 {
            ringloop::time::sleep(millis(1)).await;
        }
        assert_eq!(budgets.take(), [theirs - 1; 901]);
    });
}

#[derive(Clone, Default)]
struct Steps(Arc<AtomicUsize>);

impl Steps {
    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Works for `time` at a step, for ever, and awaits `give_way()` in between.
    async fn repeat<F: Future>(self, time: Duration, give_way: impl Fn() -> F) {
        loop {
            let start = Instant::now();
            while start.elapsed() < time {}
            self.0.fetch_add(1, Relaxed);
            give_way().await;
        }
    }

    async fn reach(&self, count: usize) {
        while self.get() < count {
            ringloop::time::sleep(millis(1)).await;
        }
    }
}

#[test]
fn busy_tasks_of_the_two_runtimes_get_like_shares() {
    // The first kind of yield waits for tokio's driver, and the second goes straight back into the queue.
    fn check<F: Future<Output = ()> + Send + 'static>(tasks: usize, time: Duration, give_way: fn() -> F) {
        run_both(async {
            let (ours, theirs) = (Steps::default(), Steps::default());
            for _ in 0..tasks {
                ringloop::spawn(ours.clone().repeat(time, give_way));
                tokio::spawn(theirs.clone().repeat(time, give_way));
            }
            ours.reach(500).await;
            let (ours, theirs) = (ours.get(), theirs.get());
            assert!(ours < 10 * theirs && theirs < 10 * ours, "{tasks} each: {ours} steps to tokio's {theirs}");
        });
    }
    for tasks in [1, 100] {
        check(tasks, Duration::from_micros(200), tokio::task::yield_now);
        check(tasks, Duration::from_micros(200), yield_now);
    }
}

#[test]
fn a_background_task_gives_way_to_tokios_tasks_and_still_gets_on() {
    for settings in [settings(), settings().busy_poll(millis(1))] {
        run_with(settings, async {
            let (background, theirs, step) = (Steps::default(), Steps::default(), Duration::from_micros(60));
            spawn_background(background.clone().repeat(step, yield_if_needed));
            let busy = tokio::spawn(theirs.clone().repeat(step, tokio::task::yield_now));
            // The loop sets no timer, so nothing else wakes it for the background task.
            let both = (background.clone(), theirs.clone());
            let counts = tokio::spawn(async move {
                while both.0.get() < 20 || both.1.get() < 3000 {
                    tokio::task::yield_now().await;
                }
                (both.0.get(), both.1.get())
            });
            let (in_background, in_tokio) = counts.await.unwrap();
            assert!(in_background < in_tokio, "{in_background} steps to tokio's {in_tokio}");

            busy.abort();
            use_timers_and_sockets().await;
        });
    }
}

#[test]
fn a_background_task_has_the_time_in_which_tokio_is_idle() {
    for settings in [settings(), settings().busy_poll(DEADLINE)] {
        run_with(settings, async {
            tokio::spawn(pending::<()>());
            // Its share alone would take nineteen times as long as its steps, and have the thread sleep in between.
            let sleeps = sleeps_of_this_thread();
            let work = spawn_background(async {
                let start = Handle::current().stats().turns();
                for _ in 0..200 {
                    Steps::default().repeat(Duration::from_micros(60), pending::<()>).now_or_never();
                    yield_now().await;
                }
                Handle::current().stats().turns() - start
            });
            assert!(work.await.unwrap() < 200 * 10);
            assert!(sleeps_of_this_thread() - sleeps < 100);
        });
    }
}

#[test]
fn debug_mode_says_for_how_long_tokios_tasks_held_the_thread() {
    run_with(settings().debug(true).slow_callback_duration(millis(200)), async {
        let reports = collect_reports(&Handle::current());
        let hold = || thread::sleep(millis(300));
        tokio::spawn(async move { hold() }).await.unwrap();
        // This one starts while the loop is parked, and does not wake it.
        spawn_on_tokio(async move { hold() });
        ringloop::time::sleep(millis(400)).await;
        let held: Vec<_> = reports.take().into_iter().filter(|report| report.contains("tokio")).collect();
        assert_eq!(held.len(), 2, "{held:?}");
        for report in held {
            let time = report.strip_prefix("tokio's tasks held the loop for ").unwrap().split(':').next().unwrap();
            assert!(time.strip_suffix("ms").is_none_or(|millis| millis.parse::<f64>().unwrap() >= 300.0), "{report}");
        }
    });
}

#[test]
fn debug_mode_does_not_blame_a_tokio_that_is_idle_or_only_busy() {
    run_with(settings().debug(true).slow_callback_duration(millis(1000)), async {
        tokio::time::sleep(millis(1200)).await;
        tokio::spawn(Steps::default().repeat(millis(1), tokio::task::yield_now));
        tokio::time::sleep(millis(1200)).await;
    });
}

#[test]
fn an_idle_process_sleeps() {
    run_with(settings().track_busy_time(true), async {
        let (mut ours, _peer) = mixed_pair();
        ringloop::spawn(async move { ours.recv().await.map(drop) });
        tokio::spawn(pending::<()>());
        turns(3).await;
        let (before, parks) = (Handle::current().stats(), sleeps_of_this_thread());
        ringloop::time::sleep(millis(100)).await;
        tokio::time::sleep(millis(100)).await;
        let after = Handle::current().stats();
        assert!(after.turns() - before.turns() < 20);
        assert!((1..20).contains(&(sleeps_of_this_thread() - parks)));
        assert_eq!(after.operations_in_flight(), before.operations_in_flight());
    });
}

#[test]
fn both_runtimes_tasks_carry_on_from_one_run_to_the_next() {
    with_deadline(|| {
        let io_loop = settings().build().unwrap();
        let (to_tokio, mut requests) = mpsc::channel::<u32>(1);
        let (answers, mut from_tokio) = mpsc::channel(1);
        io_loop.run_until_complete(async {
            tokio::spawn(async move {
                while let Some(number) = requests.recv().await {
                    ringloop::time::sleep(millis(1)).await;
                    answers.send(number * 2).await.unwrap();
                }
            });
        });
        for number in 0..20 {
            io_loop.run_until_complete(to_tokio.send(number)).unwrap();
            assert_eq!(io_loop.run_until_complete(from_tokio.recv()), Some(number * 2));
        }
        assert_eq!(panic_message(|| io_loop.run_until_complete(async { panic!("in main") })), "in main");
        io_loop.run_until_complete(use_timers_and_sockets());
        io_loop.close().unwrap();
    });
}

#[test]
fn run_forever_ends_on_a_stop_from_a_tokio_task_or_another_thread() {
    with_deadline(|| {
        let io_loop = settings().build().unwrap();
        io_loop.handle().call_soon(|| drop(spawn_on_tokio(async { Handle::current().stop() })));
        io_loop.run_forever();

        let remote = io_loop.handle().remote();
        io_loop.handle().call_soon(|| drop(spawn_on_tokio(async { std::thread::spawn(move || remote.stop()) })));
        io_loop.run_forever();
    });
}

#[test]
fn a_stop_finishes_a_turn_that_spends_more_than_one_of_tokios_budgets() {
    with_deadline(|| {
        let (io_loop, ran) = (settings().build().unwrap(), Rc::new(Cell::new(0)));
        io_loop.handle().stop();
        for _ in 0..1000 {
            let ran = ran.clone();
            io_loop.handle().spawn(async move {
                tokio::task::coop::consume_budget().await;
                ran.set(ran.get() + 1);
            });
        }
        io_loop.run_forever();
        assert_eq!(ran.get(), 1000);
    });
}

#[test]
fn each_core_has_a_runtime_of_its_own() {
    let threads = with_deadline(|| {
        PerCore::new(2).builder(settings()).run(async |_| {
            use_timers_and_sockets().await;
            let thread = tokio::spawn(async { std::thread::current().id() }).await?;
            assert_eq!(thread, std::thread::current().id());
            std::io::Result::Ok(thread)
        })
    });
    assert!(matches!(threads.unwrap()[..], [Some(first), Some(second)] if first != second));
}

#[test]
fn closing_sends_what_a_tokio_task_had_queued_and_destructors_find_both_runtimes() {
    let (ours, mut peer) = mixed_pair();
    let log = Log::new();
    let use_both = |name| {
        let log = log.clone();
        OnDrop(move || {
            tokio::spawn(async {});
            ringloop::spawn(async {});
            log.push(name);
        })
    };
    run_both(async {
        ringloop::spawn(hold::<()>(use_both("ours")));
        let last_words = OnDrop({
            let mut ours = ours;
            move || ours.queue(b"goodbye").unwrap()
        });
        tokio::spawn(SendWrapper::new(hold::<()>((use_both("theirs"), last_words))));
        let_the_loop_park().await;
    });
    assert_eq!(log.take(), ["ours", "theirs"]);
    assert_eq!(std::io::read_to_string(&mut peer).unwrap(), "goodbye");
}

#[test]
fn a_closed_loop_leaves_no_descriptor_even_if_closed_inside_another() {
    isolated(|| {
        // tokio keeps a few for the process if another crate turns on its signals.
        run_both(async {});
        let before = open_descriptors();
        let inner = settings().build().unwrap();
        run_both(async {
            tokio::task::spawn_blocking(|| {}).await.unwrap();
            inner.close().unwrap();
            use_timers_and_sockets().await;
        });
        assert_eq!(open_descriptors(), before);
    });
}

thread_local! {
    static KEPT_LOOP: RefCell<Option<IoLoop>> = const { RefCell::new(None) };
}

/// Runs `main` on loops that are then closed in each kind of place, and returns what each has reported.
fn reports_wherever_it_closes(settings: Builder, main: impl AsyncFn() + Sync) -> [Vec<String>; 3] {
    let closings: [fn(IoLoop); 3] = [
        |io_loop| io_loop.close().unwrap(),
        |io_loop| run_both(async { io_loop.close().unwrap() }),
        |io_loop| KEPT_LOOP.set(Some(io_loop)),
    ];
    let run_and = |close: fn(IoLoop)| {
        // Thread-locals are destroyed in the reverse order of their first use, so this one outlasts tokio's.
        KEPT_LOOP.take();
        let (io_loop, (log, reports)) = (settings.build().unwrap(), std::sync::mpsc::channel());
        io_loop.handle().set_error_handler(move |error| log.send(format!("{:?}: {error}", error.kind())).unwrap());
        io_loop.run_until_complete(main());
        close(io_loop);
        reports
    };
    let on_a_thread = |close| thread::scope(|scope| scope.spawn(|| run_and(close)).join().unwrap());
    with_deadline(|| closings.map(|close| on_a_thread(close).try_iter().collect()))
}

#[test]
fn a_blocking_job_of_tokios_that_never_ends_is_reported_and_does_not_hang_the_close() {
    let gate = Arc::new(std::sync::OnceLock::new());
    let reports = reports_wherever_it_closes(settings().close_timeout(Duration::ZERO), async || {
        let ((started, has_started), gate) = (oneshot::channel(), gate.clone());
        tokio::task::spawn_blocking(move || started.send(()).map(|()| *gate.wait()));
        has_started.await.unwrap();
    });
    gate.set(()).unwrap();
    assert_eq!(reports, [["BlockingJobs: tokio's blocking jobs were still running when the loop closed"]; 3]);
}

#[test]
fn wherever_it_closes_it_waits_for_tokios_jobs_and_sends_what_its_tasks_had_queued() {
    let (ended, peers) = (Arc::new(AtomicUsize::new(0)), std::sync::Mutex::new(Vec::new()));
    let reports = reports_wherever_it_closes(settings().close_timeout(Duration::MAX), async || {
        let ((started, has_started), ended, (mut ours, peer)) = (oneshot::channel(), ended.clone(), mixed_pair());
        peers.lock().unwrap().push(peer);
        tokio::spawn(SendWrapper::new(hold::<()>(OnDrop(move || ours.queue(b"goodbye").unwrap()))));
        tokio::spawn(tokio::time::sleep(DEADLINE));
        ringloop::spawn(tokio::time::sleep(DEADLINE));
        tokio::task::spawn_blocking(move || {
            started.send(()).unwrap();
            thread::sleep(millis(50));
            ended.fetch_add(1, Relaxed);
        });
        has_started.await.unwrap();
    });
    assert_eq!((reports, ended.load(Relaxed)), (Default::default(), 3));
    for peer in peers.into_inner().unwrap() {
        assert_eq!(std::io::read_to_string(peer).unwrap(), "goodbye");
    }
}

#[test]
fn the_loops_blocking_jobs_use_its_tokio_runtime() {
    run_both(async {
        let job = || tokio::runtime::Handle::current().block_on(tokio::spawn(async { thread::current().id() }));
        assert_eq!(spawn_blocking(job).await.unwrap().unwrap(), thread::current().id());
        assert_eq!(spawn_blocking(|| run_both(async { 7 })).await.unwrap(), 7);
    });
    run(async { assert!(spawn_blocking(tokio::runtime::Handle::try_current).await.unwrap().is_err()) });
}

#[test]
fn tokios_builder_can_be_changed_except_for_its_park_hooks() {
    let started = Steps::default();
    let count = started.clone();
    let settings = IoLoop::builder()
        .configure_tokio(|tokio| _ = tokio.thread_name("first").on_thread_park(|| panic!("it is ringloop's")))
        .configure_tokio(move |tokio| {
            let count = count.clone();
            tokio.thread_name("second").on_thread_start(move || _ = count.0.fetch_add(1, Relaxed));
        });
    for loops in 1..=2 {
        run_with(settings.clone(), async {
            use_timers_and_sockets().await;
            assert_eq!(tokio::task::spawn_blocking(thread::current).await.unwrap().name(), Some("second"));
        });
        assert_eq!(started.get(), loops);
    }
}

#[test]
fn a_panic_in_a_tokio_task_goes_only_to_its_handle() {
    run_both(async {
        assert!(tokio::spawn(async { panic!("theirs") }).await.unwrap_err().is_panic());
        assert!(ringloop::spawn(async { panic!("ours") }).await.unwrap_err().is_panic());
    });
}

#[test]
fn settings_that_cannot_go_with_it_are_refused_by_name() {
    for (builder, name) in
        [(settings().virtual_time(true), "virtual_time"), (settings().batch_window(millis(1)), "batch_window")]
    {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(name), "{error}");
        builder.tokio_runtime(false).build().unwrap();
    }
}

#[test]
fn the_short_form_refuses_to_run_inside_another_runtime() {
    let outer = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let message = panic_message(|| outer.block_on(async { run_with_tokio(async {}) }));
    assert!(message.contains("within a runtime"), "{message}");
    assert_eq!(run_with_tokio(async { tokio::spawn(async { 7 }).await.unwrap() }).unwrap(), 7);
}
