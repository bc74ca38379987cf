//! Background tasks, and `yield_if_needed`. Shares of real time are measured by `benches/background.rs`.

use crate::support::*;
use ringloop::sync::{Event, Queue};
use ringloop::task::{TaskState, spawn_background, yield_if_needed, yield_now};
use ringloop::time::sleep;
use ringloop::{Handle, IoLoop, spawn};
use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

fn work_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

fn turns_so_far() -> u64 {
    Handle::current().stats().turns()
}

/// Calls `step` for ever, and counts the calls.
async fn repeat(count: Rc<Cell<u64>>, step: impl AsyncFn()) {
    loop {
        count.set(count.get() + 1);
        step().await;
    }
}

#[test]
fn a_background_task_gives_its_result_or_its_panic_and_can_wait_for_anything() {
    run(async {
        let (mut ours, mut peer) = loopback_pair().await;
        let echo = spawn_background(async move {
            sleep(millis(1)).await;
            ringloop::task::spawn_blocking(|| {}).await.unwrap();
            ours.recv().await.unwrap().unwrap().to_vec()
        });
        peer.write_all(b"hello").await.unwrap();
        assert_eq!(echo.await.unwrap(), b"hello");
        assert!(spawn_background(async { panic!("in the background") }).await.unwrap_err().is_panic());
        assert_eq!(Handle::current().stats().tasks(), 0);
    });
}

#[test]
fn what_is_ready_in_the_foreground_goes_first_also_after_a_wake() {
    run_virtual(async {
        let (log, event) = (Log::new(), Rc::new(Event::new()));
        let task = |name| {
            let (log, event) = (log.clone(), event.clone());
            async move {
                log.push(name);
                event.wait().await;
                turns(3).await;
                log.push(name);
            }
        };
        let (background, foreground) = (spawn_background(task("background")), spawn(task("foreground")));
        sleep(millis(1)).await;
        event.set();
        ringloop::try_join!(background, foreground).unwrap();
        assert_eq!(log.take(), ["foreground", "background", "foreground", "background"]);
    });
}

#[test]
fn however_many_background_tasks_there_are_a_turn_runs_only_one_slice() {
    run(async {
        let turn_of_each_step = Log::new();
        let work = async |log: Log<u64>| {
            for _ in 0..3 {
                log.push(turns_so_far());
                work_for(Duration::from_micros(60));
                yield_if_needed().await;
            }
        };
        let tasks = Vec::from_iter((0..100).map(|_| spawn_background(work(turn_of_each_step.clone()))));
        tasks.into_iter().last().unwrap().await.unwrap();
        let turns = turn_of_each_step.take();
        assert!(turns.len() == 300 && turns.is_sorted_by(|earlier, later| earlier < later), "{turns:?}");
    });
}

#[test]
fn calls_that_are_always_ready_yield_by_time_in_the_background() {
    run(async {
        let polls_for_100_calls = spawn_background(async {
            let (queue, start) = (Queue::unbounded(), turns_so_far());
            // Too few to spend a foreground task's budget.
            for _ in 0..100 {
                work_for(Duration::from_micros(60));
                queue.put(()).await.unwrap();
            }
            turns_so_far() - start
        });
        assert!(polls_for_100_calls.await.unwrap() > 25);
    });
}

#[test]
fn nested_combinators_get_on_even_if_every_slice_is_over_at_once() {
    run(async {
        let nested = async {
            let queue = Queue::unbounded();
            let inner = || ringloop::future::gather([async { ringloop::future::gather([queue.put(())]).await }]);
            ringloop::future::gather([inner()]).await;
        };
        let mut nested = Box::pin(nested);
        let slow = std::future::poll_fn(move |cx| {
            work_for(Duration::from_micros(60));
            nested.as_mut().poll(cx)
        });
        spawn_background(slow).await.unwrap();
    });
}

#[test]
fn beside_a_foreground_that_never_rests_the_background_gets_a_twentieth() {
    // In virtual time the share is of turns, so it is exact.
    run_virtual(async {
        let steps = Rc::new(Cell::new(0));
        spawn_background(repeat(steps.clone(), yield_now));
        turns(2000).await;
        assert_eq!(steps.get(), 100);
    });
    run(async {
        let (steps, step, start) = (Rc::new(Cell::new(0)), Duration::from_micros(60), Instant::now());
        spawn(repeat(Rc::default(), yield_now));
        spawn_background(repeat(steps.clone(), async move || {
            work_for(step);
            yield_now().await;
        }));
        while steps.get() < 20 {
            yield_now().await;
        }
        assert!(start.elapsed() > step * 10 * steps.get() as u32);
    });
}

#[test]
fn a_cancelled_background_task_is_dropped_by_the_next_turn_whatever_its_state() {
    run_virtual(async {
        let log = Log::new();
        let waiting = spawn_background(hold::<()>(log.on_drop("waiting")));
        sleep(millis(1)).await;
        let guard = log.on_drop("ready");
        let ready = spawn_background(async move { drop(guard) });
        assert_eq!((waiting.info().state(), ready.info().state()), (TaskState::Waiting, TaskState::Ready));
        assert!(waiting.cancel() && ready.cancel());
        yield_now().await;
        assert_eq!(log.take(), ["waiting", "ready"]);
        assert!(waiting.await.unwrap_err().is_cancelled() && ready.await.unwrap_err().is_cancelled());

        // These take the same slots, with a stale entry still in the queue.
        let (first, second) = (spawn_background(async { 1 }), spawn(async { 2 }));
        assert_eq!(ringloop::try_join!(first, second).unwrap(), (1, 2));
        assert_eq!(Handle::current().stats().run_queue_len(), 0);
    });
}

#[test]
fn a_task_that_cancels_itself_stops_at_its_next_call() {
    run(async {
        let spawners: [fn(_) -> _; 2] = [spawn, spawn_background];
        for spawner in spawners {
            let own_handle = Rc::new(Cell::new(None::<ringloop::task::CancelHandle>));
            let handle = own_handle.clone();
            let task = spawner(Box::pin(async move {
                // Enough for calls to go by without a look at the clock.
                for _ in 0..40 {
                    yield_if_needed().await;
                }
                handle.take().unwrap().cancel();
                yield_if_needed().await;
                assert!(handle.take().is_some(), "it went on after the cancel");
            }) as std::pin::Pin<Box<dyn Future<Output = ()>>>);
            own_handle.set(Some(task.cancel_handle()));
            assert!(task.await.unwrap_err().is_cancelled());
        }
    });
}

#[test]
fn closing_drops_background_tasks_and_those_that_their_destructors_spawn() {
    let log = Log::new();
    run(async {
        let late = log.clone();
        spawn_background(hold::<()>(OnDrop(move || drop(spawn_background(hold::<()>(late.on_drop("late")))))));
        spawn_background(hold::<()>(log.on_drop("unstarted")));
    });
    assert_eq!(log.take(), ["unstarted", "late"]);
}

#[test]
fn yield_if_needed_yields_once_a_foreground_task_has_had_its_time_and_no_sooner() {
    run(async {
        let (start, turn) = (Instant::now(), turns_so_far());
        while turns_so_far() < turn + 3 {
            yield_if_needed().await;
        }
        assert!(start.elapsed() >= Duration::from_micros(1500));
    });
}

#[test]
fn in_virtual_time_yield_if_needed_counts_calls_and_outside_a_loop_it_never_yields() {
    run_virtual(async {
        for _ in 0..1000 {
            yield_if_needed().await;
        }
        assert_eq!(turns_so_far(), 1000 / 128);
    });
    let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
    assert!((0..1000).all(|_| std::pin::pin!(yield_if_needed()).poll(&mut cx).is_ready()));
}

#[test]
fn background_tasks_carry_on_in_the_next_run_and_show_in_debug_mode() {
    with_deadline(|| {
        let io_loop = IoLoop::builder().debug(true).slow_callback_duration(DEADLINE).build().unwrap();
        let mut task = None;
        io_loop.run_until_complete(async { task = Some(spawn_background(turns(5))) });
        assert_eq!(io_loop.handle().dump_tasks()[0].location().unwrap().file(), file!());
        io_loop.run_until_complete(task.unwrap()).unwrap();
    });
}
