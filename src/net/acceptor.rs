//! Accepting on a listening socket of any family, for any number of tasks.
//!
//! 1. Connections belong to the listener until a call returns one, so a dropped call loses none.
//! 2. An accept starts only while a caller waits, and is cancelled at the end of a turn in which the last one left. The
//!    rest stay in the kernel's backlog, where limits work.
//! 3. After a shortage, such as EMFILE, the next accept waits a little, so a caller who ignores errors does not spin.
//! 4. On a socket that was made elsewhere, others may accept too. There a [`BacklogWatch`] does the waiting, and an
//!    accept is made only for a connection that has come.

use super::backlog::BacklogWatch;
use super::options::NODELAY;
use crate::io::{Clients, Origin};
use crate::io_loop::{BeforeWait, Handle, LoopBinding, Scheduled, budget, waiting_for};
use crate::ring::ops::{Accept, NewConnection};
use crate::ring::{Backend, OpId, OpKind};
use crate::sync::{Mutex, Queue};
use crate::sys::{self, network::SocketFd, socket, socket::RawAddr};
use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(25);
/// What a direct accept takes from the task's budget. One accept in the ring for each turn would be too slow for a burst
/// of connections, so they are accepted directly for as long as the kernel says that more are waiting.
const DIRECT_ACCEPT_COST: u32 = 4;

pub(super) type Connection = (SocketFd, RawAddr);

pub(crate) struct Acceptor(Rc<Listening>);

/// What the accept in the ring shares with its [`Acceptor`].
struct Listening {
    fd: Rc<SocketFd>,
    binding: LoopBinding,
    clients: Rc<RefCell<Clients>>,
    /// How many more connections may have been made before the listener had `TCP_NODELAY`.
    with_nagle: Cell<usize>,
    /// Never closed. Callers wait in line here.
    results: Queue<io::Result<Connection>>,
    /// How many calls of `accept` are under way.
    callers: Cell<usize>,
    give_way: Rc<GiveWay>,
    watch: OnceCell<Rc<BacklogWatch>>,
    /// Gives the watch one caller at a time.
    line: Mutex<()>,
    accept: Cell<Option<OpId>>,
    /// More connections are waiting, and may be accepted directly.
    in_burst: Cell<bool>,
    not_before: Cell<Option<Instant>>,
    pause: Cell<Option<Scheduled>>,
    /// No accept starts by itself any more.
    is_stopped: Cell<bool>,
    /// After that, how many more connections of the backlog may be asked for.
    left_in_backlog: Cell<usize>,
}

impl Acceptor {
    pub(super) fn new(fd: SocketFd) -> Acceptor {
        Acceptor(Rc::new_cyclic(|listening| Listening {
            fd: Rc::new(fd),
            binding: LoopBinding::default(),
            clients: Rc::default(),
            with_nagle: Cell::new(0),
            results: Queue::unbounded(),
            callers: Cell::new(0),
            give_way: Rc::new(GiveWay(listening.clone())),
            watch: OnceCell::new(),
            line: Mutex::default(),
            accept: Cell::new(None),
            in_burst: Cell::new(false),
            not_before: Cell::new(None),
            pause: Cell::new(None),
            is_stopped: Cell::new(false),
            left_in_backlog: Cell::new(0),
        }))
    }

    /// Makes it one of several that accept on its socket.
    pub(super) fn sharing(self, watch: Rc<BacklogWatch>) -> Acceptor {
        self.0.clients.replace(Clients::counted_by(watch.clone()));
        self.0.watch.get_or_init(|| watch);
        self
    }

    /// The listener's loop, which is the current one if it has none yet.
    pub(super) fn handle(&self) -> io::Result<&Handle> {
        self.0.binding.check()
    }

    /// For a connection that it has just returned.
    pub(super) fn origin(&self) -> Origin {
        Origin { binding: self.0.binding.clone(), client: Some(self.0.clients.borrow().admit()) }
    }

    pub(super) fn clients(&self) -> Rc<RefCell<Clients>> {
        self.0.clients.clone()
    }

    /// Gives `TCP_NODELAY` to every connection that it returns from now on, those in the backlog too.
    pub(super) fn turn_nagle_off(&self) -> io::Result<()> {
        // Another listener on the socket may have set it only now.
        if self.0.watch.get().is_some() || !NODELAY.get(self.as_fd())? {
            NODELAY.set(self.as_fd(), true)?;
            let taken = self.0.results.len() + usize::from(self.0.accept.get().is_some());
            self.0.with_nagle.set(taken + socket::backlog_len(self.as_fd())?);
        }
        Ok(())
    }

    pub(super) async fn accept(&self) -> io::Result<Connection> {
        let _caller = Caller::of(&self.0);
        let _first = if self.0.watch.get().is_some() { Some(self.0.line.lock().await) } else { None };
        let mut next = pin!(self.0.results.get());
        let (fd, peer) = poll_fn(|cx| self.0.poll_accept(cx, |cx| next.as_mut().poll(cx))).await?;
        if self.0.with_nagle.replace(self.0.with_nagle.get().saturating_sub(1)) > 0 {
            // This fails only on a connection that has, which its first read will tell.
            _ = NODELAY.set(fd.as_fd(), true);
        }
        Ok((fd, peer))
    }

    /// For the one owner of the listener, who may stop polling without notice, and so must leave no accept behind.
    #[cfg(feature = "futures-io")]
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Connection>> {
        self.0.watch.get_or_init(BacklogWatch::alone);
        self.0.poll_accept(cx, |cx| self.0.results.poll_next(cx))
    }

    /// Stops at the connections that wait when this is first called, and tells whether `accept` has one more to give.
    pub(super) fn has_more_of_backlog(&self) -> bool {
        let Listening { is_stopped, left_in_backlog, results, .. } = &*self.0;
        if !is_stopped.get() {
            self.0.stop();
            // A Unix socket does not tell how many it has.
            left_in_backlog.set(socket::backlog_len(self.as_fd()).unwrap_or(libc::SOMAXCONN as usize));
        }
        while let (true, left @ 1.., Some(handle)) = (results.is_empty(), left_in_backlog.get(), self.0.binding.get()) {
            left_in_backlog.set(left - 1);
            // Another process may take the connection first, and a direct call on a blocking socket would then wait.
            handle.ring().finish(self.0.submit(handle));
        }
        !results.is_empty()
    }

    /// Returns the socket, and the connections that were accepted but never returned.
    pub(super) fn into_fd(self) -> io::Result<(OwnedFd, Vec<Connection>)> {
        self.0.stop();
        let connections = std::iter::from_fn(|| self.0.results.try_get().ok()).flatten().collect();
        let fd = self.0.fd.clone();
        drop(self);
        Ok((SocketFd::take_from(fd)?, connections))
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl AsFd for Acceptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd.as_fd()
    }
}

impl Listening {
    fn poll_accept(
        self: &Rc<Self>,
        cx: &mut Context<'_>,
        poll_results: impl FnOnce(&mut Context<'_>) -> Poll<Option<io::Result<Connection>>>,
    ) -> Poll<io::Result<Connection>> {
        let handle = ready!(self.binding.poll_check(cx))?;
        let direct = match self.watch.get() {
            Some(watch) => ready!(self.poll_share(watch, handle, cx)),
            None => self.next_of_burst(handle),
        };
        if let Some(connection) = direct {
            budget::charge(DIRECT_ACCEPT_COST);
            return Poll::Ready(Ok(connection));
        }
        if let Poll::Ready(Some(result)) = poll_results(cx) {
            return Poll::Ready(result);
        }
        self.start(handle);
        waiting_for("a connection")
    }

    fn next_of_burst(&self, handle: &Handle) -> Option<Connection> {
        let is_first = self.results.is_empty() && !self.results.is_awaited();
        if !self.in_burst.get() || self.accept.get().is_some() || !is_first || budget::is_spent() {
            return None;
        }
        // An error comes up again in the ring.
        self.accept_directly(handle).inspect_err(|_| self.in_burst.set(false)).ok()
    }

    /// Takes a connection if `watch` has one for this loop. One that goes through the ring ends up in `results`.
    fn poll_share(
        self: &Rc<Self>,
        watch: &Rc<BacklogWatch>,
        handle: &Handle,
        cx: &Context<'_>,
    ) -> Poll<Option<Connection>> {
        watch.register(cx.waker());
        if !self.results.is_empty() || !self.may_start(handle) || self.pause_end(handle).is_some() {
            return Poll::Ready(None);
        }
        if budget::is_spent() {
            ready!(budget::poll_spend(cx));
        }
        let is_in_burst = watch.has_share() && self.in_burst.get();
        let accepted = watch.poll_accept(handle, self.fd.as_fd(), || {
            self.in_burst.set(is_in_burst || self.may_accept_directly(handle));
            match self.in_burst.get().then(|| self.accept_directly(handle)) {
                Some(Ok(connection)) => return Ok(Some(connection)),
                Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
                // An error comes up again in the ring.
                _ => {}
            }
            let accept = self.submit(handle);
            // The fallback needs a thread for it, which the loop must not wait for.
            if handle.backend() == Backend::IoUring {
                handle.ring().finish(accept);
            }
            let is_missed = self.accept.get().is_none() && self.results.is_empty();
            if is_missed { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(None) }
        });
        match accepted {
            Poll::Ready(Ok(direct)) => return Poll::Ready(direct),
            Poll::Ready(Err(error)) => self.fail(handle, error),
            Poll::Pending => {}
        }
        Poll::Ready(None)
    }

    /// A direct accept on a blocking listener could block, and whoever else holds the socket can change its mode.
    fn may_accept_directly(&self, handle: &Handle) -> bool {
        handle.ring().allows_direct(OpKind::Accept) && sys::fd::is_nonblocking(self.fd.as_fd())
    }

    fn accept_directly(&self, handle: &Handle) -> io::Result<Connection> {
        handle.ring().direct_with(OpKind::Accept, || socket::accept(self.fd.as_fd()), |_| 0)
    }

    fn may_start(&self, handle: &Handle) -> bool {
        self.accept.get().is_none() && !self.is_stopped.get() && !handle.is_closed()
    }

    fn pause_end(&self, handle: &Handle) -> Option<Instant> {
        self.not_before.update(|time| time.filter(|&time| time > handle.now()));
        self.not_before.get()
    }

    /// Starts an accept, now or after the pause, if anyone waits and none is under way. A watch picks its own time.
    fn start(self: &Rc<Self>, handle: &Handle) {
        if !self.may_start(handle) || !self.results.is_awaited() {
            return;
        }
        if let Some(time) = self.pause_end(handle) {
            let pause = self.pause.take().unwrap_or_else(|| {
                let listening = self.clone();
                handle.call_at(time, move || {
                    listening.pause.take();
                    listening.carry_on(&Handle::current());
                })
            });
            self.pause.set(Some(pause));
        } else if self.watch.get().is_none() {
            self.submit(handle);
        }
    }

    /// For when an accept or a pause has ended.
    fn carry_on(self: &Rc<Self>, handle: &Handle) {
        match self.watch.get() {
            Some(watch) => watch.wake(),
            None => self.start(handle),
        }
    }

    fn submit(self: &Rc<Self>, handle: &Handle) -> OpId {
        let listening = self.clone();
        let accept = handle.ring().submit(Accept::new(self.fd.clone()), move |result| listening.on_accepted(result));
        self.accept.set(Some(accept));
        accept
    }

    fn on_accepted(self: Rc<Self>, result: io::Result<NewConnection>) {
        let handle = self.binding.get().expect("a listener that accepts has a loop");
        self.accept.set(None);
        let more = matches!(result, Ok(NewConnection { more: true, .. })) && !self.is_stopped.get();
        self.in_burst.set(more && self.may_accept_directly(handle));
        match result {
            Ok(NewConnection { fd, peer, .. }) => _ = self.results.try_put(Ok((fd, peer))),
            Err(error) if error.raw_os_error() == Some(libc::ECANCELED) && !handle.is_closed() => {
                self.left_in_backlog.set(0);
            }
            Err(error) if is_passing(&error) && !handle.is_closed() => {}
            Err(error) => self.fail(handle, error),
        }
        self.carry_on(handle);
    }

    fn fail(&self, handle: &Handle, error: io::Error) {
        self.not_before.set(Some(handle.now() + PAUSE_AFTER_ERROR));
        _ = self.results.try_put(Err(error));
    }

    /// Leaves new connections to others, unless a caller has come.
    fn give_way(&self) {
        if self.callers.get() == 0 {
            self.watch.get().inspect(|watch| watch.step_aside());
            self.accept.get().zip(self.binding.get()).inspect(|&(accept, handle)| handle.abandon(accept));
        }
    }

    /// Ends the accept before returning, so that the port is free as soon as the descriptor closes.
    fn stop(&self) {
        self.is_stopped.set(true);
        if let Some(pause) = self.pause.take() {
            pause.cancel();
        }
        if let (Some(accept), Some(handle)) = (self.accept.get(), self.binding.get()) {
            handle.ring().finish(accept);
        }
        self.watch.get().inspect(|watch| watch.stop());
        self.in_burst.set(false);
    }
}

/// A call of `accept`, from its first poll until it ends or is dropped.
struct Caller<'a>(&'a Listening);

impl Caller<'_> {
    fn of(listening: &Listening) -> Caller<'_> {
        listening.callers.update(|count| count + 1);
        Caller(listening)
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        let Listening { callers, accept, watch, binding, give_way, .. } = self.0;
        callers.update(|count| count - 1);
        if callers.get() == 0 && (accept.get().is_some() || watch.get().is_some()) {
            match binding.get().filter(|handle| handle.is_current() && !handle.is_closed()) {
                // An accept loop calls again in the same turn.
                Some(handle) => handle.defer(give_way.clone()),
                None => self.0.give_way(),
            }
        }
    }
}

/// It is weak, so that the port is free as soon as the listener is dropped.
struct GiveWay(Weak<Listening>);

impl BeforeWait for GiveWay {
    fn before_wait(self: Rc<Self>) {
        self.0.upgrade().inspect(|listening| listening.give_way());
    }
}

/// Whether the error belongs to one connection or one attempt, so that the next accept may well succeed.
fn is_passing(error: &io::Error) -> bool {
    use libc::{EAGAIN, ECONNABORTED, ECONNRESET, EINTR, EPROTO, ETIMEDOUT};
    use libc::{EHOSTDOWN, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ENONET, ENOPROTOOPT};
    let errno = error.raw_os_error().unwrap_or(0);
    let of_attempt = matches!(errno, EAGAIN | EINTR);
    let of_connection = matches!(errno, ECONNABORTED | ECONNRESET | EPROTO | ETIMEDOUT);
    let of_its_path = matches!(errno, EHOSTDOWN | EHOSTUNREACH | ENETDOWN | ENETUNREACH | ENONET | ENOPROTOOPT);
    of_attempt || of_connection || of_its_path
}
