//! Tasks that end together.
//!
//! 1. A child is in `running` until its future has been dropped.
//! 2. The first failure is kept for the caller, who gets it only once no child is left. Any other goes to the error
//!    handler, as does the first if the group is dropped with it.

use super::CancelHandle;
use crate::future::discard;
use crate::io_loop::{Exit, Finish, Handle, LoopError, LoopErrorKind, Panic, Reporter, Runnable, WakerSlot};
use crate::io_loop::{budget, waiting_for};
use crate::sys::surplus::Surplus;
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::task::{Context, Poll};

enum GroupFailure<E> {
    Error(E),
    Panic(Box<Panic>),
}

impl<E: Debug> GroupFailure<E> {
    fn report(self, reporter: &Reporter) {
        reporter.report(match self {
            GroupFailure::Panic(panic) => panic.into_report(),
            GroupFailure::Error(error) => {
                LoopError::new(LoopErrorKind::Group, format!("a task of a group failed: {error:?}"), None)
            }
        });
    }
}

/// The values that have not been taken, in order of finishing.
struct GroupValues<T> {
    values: VecDeque<T>,
    /// Which child gave each. Values of no size are all alike and need none, so they take no memory however many.
    numbers: VecDeque<u64>,
}

impl<T> Default for GroupValues<T> {
    fn default() -> GroupValues<T> {
        GroupValues { values: VecDeque::new(), numbers: VecDeque::new() }
    }
}

impl<T> GroupValues<T> {
    fn len(&self) -> usize {
        self.values.len()
    }

    fn push(&mut self, number: u64, value: T) {
        self.values.push_back(value);
        if size_of::<T>() > 0 {
            self.numbers.push_back(number);
        }
    }

    fn pop(&mut self) -> Option<T> {
        self.numbers.pop_front();
        self.numbers.release_surplus();
        self.values.pop_front().inspect(|_| self.values.release_surplus())
    }

    fn in_order_of_spawning(self) -> Vec<T> {
        if size_of::<T>() == 0 {
            return self.values.into();
        }
        let mut numbered: Vec<_> = self.numbers.into_iter().zip(self.values).collect();
        numbered.sort_unstable_by_key(|&(number, _)| number);
        numbered.into_iter().map(|(_, value)| value).collect()
    }
}

struct GroupState<T, E> {
    running: RefCell<Slab<Option<Runnable>>>,
    values: RefCell<GroupValues<T>>,
    failure: RefCell<Option<(GroupFailure<E>, Rc<Reporter>)>>,
    spawned: Cell<u64>,
    dropped: Cell<bool>,
    waker: WakerSlot,
}

impl<T: 'static, E: Debug + 'static> GroupState<T, E> {
    #[track_caller]
    fn spawn(self: &Rc<Self>, future: impl Future<Output = Result<T, E>> + 'static) -> CancelHandle {
        let handle = Handle::current();
        let key = self.running.borrow_mut().insert(None);
        let number = self.spawned.replace(self.spawned.get() + 1);
        let task = handle
            .start(Some(std::panic::Location::caller()), false, GroupChild { group: self.clone(), key, number }, future)
            .runnable()
            .clone();
        if let Some(entry) = self.running.borrow_mut().get_mut(key).filter(|_| !task.is_finished()) {
            *entry = Some(task.clone());
        }
        if self.is_ending() {
            task.cancel();
        }
        CancelHandle::new(task)
    }
}

impl<T, E> GroupState<T, E> {
    fn is_ending(&self) -> bool {
        self.dropped.get() || self.failure.borrow().is_some()
    }

    fn cancel_all(&self) {
        // A cancel only marks and schedules, so no destructor runs under this borrow.
        self.running.borrow().iter().filter_map(|(_, task)| task.as_ref()).for_each(|task| _ = task.cancel());
    }

    /// Ready once no child is left, or `early` holds.
    fn poll_end(&self, cx: &Context<'_>, early: bool) -> Poll<()> {
        if early || self.running.borrow().is_empty() {
            return budget::poll_spend(cx);
        }
        self.waker.register(cx.waker());
        waiting_for("the tasks of a group")
    }

    fn take_failure(&self) -> Result<(), E> {
        match self.failure.take() {
            None => Ok(()),
            Some((GroupFailure::Error(error), _)) => Err(error),
            Some((GroupFailure::Panic(panic), _)) => resume_unwind(panic.into_payload()),
        }
    }
}

struct GroupChild<T, E> {
    group: Rc<GroupState<T, E>>,
    key: usize,
    number: u64,
}

impl<T: 'static, E: Debug + 'static> Finish<Result<T, E>> for GroupChild<T, E> {
    fn finish(&self, exit: Exit<Result<T, E>>) {
        let group = &self.group;
        let _task = group.running.borrow_mut().remove(self.key);
        group.running.borrow_mut().release_surplus();
        let failure = match exit {
            Exit::Returned(Ok(value)) => {
                group.values.borrow_mut().push(self.number, value);
                None
            }
            Exit::Cancelled => None,
            Exit::Returned(Err(error)) => Some(GroupFailure::Error(error)),
            Exit::Panicked(panic) => Some(GroupFailure::Panic(panic)),
        };
        match failure {
            Some(failure) if group.is_ending() => failure.report(&Reporter::current()),
            Some(failure) => {
                group.failure.replace(Some((failure, Reporter::current())));
                group.cancel_all();
            }
            None => {}
        }
        group.waker.wake();
    }
}

/// Tasks that end together: the first to fail or panic cancels the others, and so does dropping the group.
///
/// The caller gets the first failure from [`next`](Self::next) or [`join`](Self::join), once the cancelled tasks have
/// been dropped; a panic resumes there. Until then new tasks are cancelled at once, and after that the group can be
/// used again. Later failures go to the loop's error handler, as does the first if nobody takes it.
///
/// ```
/// use ringloop::task::TaskGroup;
///
/// ringloop::run(async {
///     let mut group = TaskGroup::new();
///     for text in ["1", "2", "3"] {
///         group.spawn(async move { text.parse::<u8>() });
///     }
///     assert_eq!(group.join().await, Ok(vec![1, 2, 3]));
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "dropping a TaskGroup cancels its tasks"]
pub struct TaskGroup<T, E: Debug = std::io::Error> {
    state: Rc<GroupState<T, E>>,
}

impl<T: 'static, E: Debug + 'static> TaskGroup<T, E> {
    /// An empty group. Needs no running loop.
    pub fn new() -> TaskGroup<T, E> {
        let (running, values, failure, spawned, dropped, waker) = Default::default();
        TaskGroup { state: Rc::new(GroupState { running, values, failure, spawned, dropped, waker }) }
    }

    /// Runs `future` as a task of this group. Cancelling one task is no failure: it just gives no value.
    ///
    /// ```
    /// use ringloop::task::TaskGroup;
    /// use std::future::pending;
    ///
    /// # ringloop::run(async {
    /// let mut group = TaskGroup::<(), &str>::new();
    /// group.spawn(pending());
    /// group.spawn(async { Err("refused") });
    /// assert_eq!(group.join().await, Err("refused"));
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    ///
    /// # Panics
    ///
    /// If no loop is running on this thread.
    #[track_caller]
    pub fn spawn(&self, future: impl Future<Output = Result<T, E>> + 'static) -> CancelHandle {
        self.state.spawn(future)
    }

    /// A handle with which other code, such as the group's own tasks, can add to the group.
    ///
    /// ```
    /// use ringloop::task::TaskGroup;
    ///
    /// # ringloop::run(async {
    /// let mut group: TaskGroup<&str> = TaskGroup::new();
    /// let spawner = group.spawner();
    /// group.spawn(async move {
    ///     spawner.spawn(async { Ok("child") });
    ///     Ok("parent")
    /// });
    /// assert_eq!(group.join().await?, ["parent", "child"]);
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn spawner(&self) -> GroupSpawner<T, E> {
        GroupSpawner { state: self.state.clone() }
    }

    /// Waits for the next value, in order of finishing, or returns `None` when no task is left.
    ///
    /// The group keeps each value until it is taken. A `()` takes no memory, so an accept loop's group need never call
    /// this; one whose tasks return something else should, now and then.
    ///
    /// ```
    /// use ringloop::task::TaskGroup;
    ///
    /// # ringloop::run(async {
    /// let mut group: TaskGroup<u32> = TaskGroup::new();
    /// (1..=3).for_each(|number| _ = group.spawn(async move { Ok(number) }));
    /// while let Some(number) = group.next().await {
    ///     println!("{} is done", number?);
    /// }
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    ///
    /// # Panics
    ///
    /// If the first failure was a panic.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The tasks carry on, and no value or failure is lost.
    pub async fn next(&mut self) -> Option<Result<T, E>> {
        let state = &self.state;
        poll_fn(|cx| state.poll_end(cx, state.values.borrow().len() > 0)).await;
        let value = state.values.borrow_mut().pop();
        value.map(Ok).or_else(|| state.take_failure().err().map(Err))
    }

    /// Waits for every task, and returns the values that `next` has not taken, in order of spawning.
    ///
    /// # Errors
    ///
    /// The first failure. The values that came before it can still be had from [`next`](Self::next).
    ///
    /// # Panics
    ///
    /// If the first failure was a panic.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The tasks carry on, and no value or failure is lost.
    pub async fn join(&mut self) -> Result<Vec<T>, E> {
        poll_fn(|cx| self.state.poll_end(cx, false)).await;
        self.state.take_failure()?;
        Ok(self.state.values.take().in_order_of_spawning())
    }

    /// Cancels the tasks that are running. [`join`](Self::join) then waits until they have been dropped.
    pub fn cancel_all(&self) {
        self.state.cancel_all();
    }

    /// How many tasks are running, or have a value or failure that has not been taken.
    ///
    /// ```
    /// use ringloop::task::TaskGroup;
    ///
    /// # ringloop::run(async {
    /// let mut group: TaskGroup<u32> = TaskGroup::new();
    /// for job in 0..100 {
    ///     // At most eight at once.
    ///     if group.len() == 8 {
    ///         group.next().await.transpose()?;
    ///     }
    ///     group.spawn(async move { Ok(job) });
    /// }
    /// group.join().await?;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn len(&self) -> usize {
        let GroupState { running, values, failure, .. } = &*self.state;
        running.borrow().len() + values.borrow().len() + usize::from(failure.borrow().is_some())
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: 'static, E: Debug + 'static> Default for TaskGroup<T, E> {
    fn default() -> TaskGroup<T, E> {
        TaskGroup::new()
    }
}

impl<T, E: Debug> Drop for TaskGroup<T, E> {
    fn drop(&mut self) {
        self.state.dropped.set(true);
        self.state.cancel_all();
        if let Some((failure, reporter)) = self.state.failure.take() {
            failure.report(&reporter);
        }
        self.state.values.take().values.into_iter().for_each(discard);
    }
}

impl<T, E: Debug> Debug for TaskGroup<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (running, failed) = (self.state.running.borrow().len(), self.state.is_ending());
        f.debug_struct("TaskGroup").field("running", &running).field("failed", &failed).finish()
    }
}

/// Adds tasks to a [`TaskGroup`] without keeping it alive.
///
/// ```
/// use ringloop::net::TcpListener;
/// use ringloop::task::GroupSpawner;
///
/// /// Gives each client a task in the group, so that dropping the group disconnects them all.
/// async fn accept_into(group: GroupSpawner<()>, listener: TcpListener) -> std::io::Result<()> {
///     loop {
///         let (mut stream, _) = listener.accept().await?;
///         group.spawn(async move { stream.write_all(b"hello\n").await });
///     }
/// }
/// ```
pub struct GroupSpawner<T, E = std::io::Error> {
    state: Rc<GroupState<T, E>>,
}

impl<T: 'static, E: Debug + 'static> GroupSpawner<T, E> {
    /// As [`TaskGroup::spawn`]. If the group has been dropped, the task is cancelled before it starts.
    #[track_caller]
    pub fn spawn(&self, future: impl Future<Output = Result<T, E>> + 'static) -> CancelHandle {
        self.state.spawn(future)
    }
}

impl<T, E> Clone for GroupSpawner<T, E> {
    fn clone(&self) -> GroupSpawner<T, E> {
        GroupSpawner { state: self.state.clone() }
    }
}

impl<T, E> Debug for GroupSpawner<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupSpawner").field("group_dropped", &self.state.dropped.get()).finish()
    }
}
