//! Random mixes of setting, cancelling and waiting, against a sorted list.

use crate::support::{run_virtual, seeded, turns};
use proptest::prelude::*;
use ringloop::Handle;
use ringloop::time::{now, sleep, sleep_until};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

#[derive(Clone, Debug)]
enum Step {
    CallLater(u64),
    SpawnSleep(u64),
    Cancel(prop::sample::Index),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (1..200u64).prop_map(Step::CallLater),
        3 => (1..200u64).prop_map(Step::SpawnSleep),
        3 => any::<prop::sample::Index>().prop_map(Step::Cancel),
        1 => (1..40u64).prop_map(Step::Wait),
    ]
}

async fn check(steps: Vec<Step>) {
    let (handle, fired) = (Handle::current(), Rc::new(RefCell::new(Vec::new())));
    let (mut cancels, mut expected) = (Vec::<Box<dyn Fn()>>::new(), Vec::new());
    for step in steps {
        let (number, log) = (cancels.len(), fired.clone());
        let fire = move || log.borrow_mut().push((now(), number));
        match step {
            Step::CallLater(seconds) => {
                let scheduled = handle.call_later(Duration::from_secs(seconds), fire);
                cancels.push(Box::new(move || scheduled.cancel()));
                expected.push((now() + Duration::from_secs(seconds), number));
            }
            Step::SpawnSleep(seconds) => {
                let deadline = now() + Duration::from_secs(seconds);
                let task = handle.spawn(async move { (sleep_until(deadline).await, fire()) });
                turns(1).await;
                cancels.push(Box::new(move || _ = task.cancel()));
                expected.push((deadline, number));
            }
            Step::Cancel(_) if cancels.is_empty() => {}
            Step::Cancel(index) => {
                let chosen = index.index(cancels.len());
                cancels[chosen]();
                expected.retain(|&(deadline, number)| number != chosen || deadline <= now());
            }
            Step::Wait(seconds) => sleep(Duration::from_secs(seconds)).await,
        }
    }
    sleep(Duration::from_secs(200)).await;
    expected.sort();
    assert_eq!(*fired.borrow(), expected);
    assert_eq!(handle.stats().timers(), 0);
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn timers_fire_exactly_at_their_deadlines_and_in_order(steps in prop::collection::vec(step(), 0..200)) {
        run_virtual(check(steps));
    }
}
