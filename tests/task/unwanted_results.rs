use crate::support::*;
use ringloop::task::{JoinSet, TaskGroup};
use ringloop::{Handle, spawn};

struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("bang");
    }
}

#[test]
fn a_panic_in_an_unwanted_results_destructor_is_reported_whenever_its_handle_is_dropped() {
    let handles: [fn() -> Box<dyn std::any::Any>; 5] = [
        || Box::new(spawn(async { Bomb })),
        || {
            let task = spawn(async { Bomb });
            task.add_done_callback(|_| ());
            Box::new(task)
        },
        || Box::new(Handle::current().remote().spawn(async || Bomb)),
        || Box::new(JoinSet::from_iter([async { Bomb }])),
        || {
            let group = TaskGroup::<_, ()>::new();
            group.spawn(async { Ok(Bomb) });
            Box::new(group)
        },
    ];
    run(async {
        let reports = collect_reports(&Handle::current());
        // The last two cancel a task that has not ended, so it makes no result.
        for (handle, ends_first) in
            handles.iter().map(|make| (make, true)).chain(handles[..3].iter().map(|make| (make, false)))
        {
            let handle = handle();
            turns(if ends_first { 5 } else { 0 }).await;
            drop(handle);
            turns(5).await;
            assert!(matches!(&reports.take()[..], [report] if report.ends_with("bang")));
        }
    });
}
