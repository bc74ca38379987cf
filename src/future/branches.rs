//! Joining and racing a few futures of different types: [`join!`], [`try_join!`] and [`select!`].
//!
//! Each macro pins its futures in place, wraps each in a closure, and leaves the polling to [`drive`].
//!
//! A macro first gives each branch variables of its own, in one step of recursion per branch: rustc allows 128 steps.
//! Each future is bound by a plain `let` before it is pinned, which keeps the temporary in `&mut make()` alive.

use crate::io_loop::{budget, is_loop_running, next_rotation};
use std::future::poll_fn;
use std::task::{Context, Poll};

/// Polls one future. `Ready(true)` ends all the branches, and `Ready(false)` only this one.
type Branch<'a> = &'a mut dyn FnMut(&mut Context<'_>) -> Poll<bool>;

/// Which branch is polled first.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    /// Always the first.
    Biased,
    /// Any, so that in a loop none that is always ready can starve the others.
    Shuffled,
    /// The first, or else the one after that which spent the task's budget. Another runtime's budget cannot be seen,
    /// so off the loop it is each in turn.
    Rotating,
}

/// Polls the branches until one ends them all, or none is left.
pub async fn drive<const N: usize>(order: Order, branches: [Branch<'_>; N]) {
    let (mut branches, mut first) = (branches.map(Some), 0);
    poll_fn(|cx| {
        let start = match order {
            Order::Biased => 0,
            Order::Shuffled => next_rotation() % N.max(1),
            Order::Rotating if is_loop_running() => std::mem::take(&mut first),
            Order::Rotating => {
                let next = (first + 1) % N.max(1);
                std::mem::replace(&mut first, next)
            }
        };
        for index in (start..N).chain(0..start) {
            let had_budget = !budget::is_spent();
            match branches[index].as_mut().map(|branch| branch(cx)) {
                Some(Poll::Ready(true)) => return Poll::Ready(()),
                Some(Poll::Ready(false)) => branches[index] = None,
                _ => {}
            }
            if had_budget && budget::is_spent() {
                first = (index + 1) % N;
            }
        }
        if branches.iter().any(Option::is_some) { Poll::Pending } else { Poll::Ready(()) }
    })
    .await;
}

/// Runs futures of different types at once, inside the current task, and gives a tuple of their outputs.
///
/// They take turns to be polled first when one uses up the task's time. After `biased;`, they are always polled in
/// order.
///
/// ```
/// ringloop::run(async {
///     assert_eq!(ringloop::join!(async { 1 }, async { "two" }), (1, "two"));
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// Dropping the enclosing future drops the unfinished futures, and the outputs so far.
#[macro_export]
macro_rules! join {
    (@named $order:ident [$(($future:ident $output:ident $value:expr))*]) => {{
        $(let $future = $value;
        let (mut $future, mut $output) = (::core::pin::pin!(::core::future::IntoFuture::into_future($future)), None);)*
        $crate::future::__drive($crate::future::__Order::$order, [$(&mut |cx| {
            $output = Some(::core::task::ready!(::core::future::Future::poll($future.as_mut(), cx)));
            ::core::task::Poll::Ready(false)
        }),*])
        .await;
        ($($output.expect("every future has ended"),)*)
    }};
    (@named $order:ident [$($named:tt)*] $value:expr, $($rest:tt)*) => {
        $crate::join!(@named $order [$($named)* (future output $value)] $($rest)*)
    };
    (biased; $($value:expr),* $(,)?) => {
        $crate::join!(@named Biased [] $($value,)*)
    };
    ($($value:expr),* $(,)?) => {
        $crate::join!(@named Rotating [] $($value,)*)
    };
}

/// As [`join!`], for futures that give a `Result`. The first error drops the others, and is the result.
///
/// ```
/// ringloop::run(async {
///     let both = ringloop::try_join!(async { "1".parse::<u8>() }, async { "two".parse::<u64>() });
///     assert!(both.is_err());
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// As for [`join!`].
#[macro_export]
macro_rules! try_join {
    (@named $order:ident [$(($future:ident $output:ident $value:expr))*]) => {{
        let failure = ::core::cell::Cell::new(None);
        $(let $future = $value;
        let (mut $future, mut $output) = (::core::pin::pin!(::core::future::IntoFuture::into_future($future)), None);)*
        $crate::future::__drive($crate::future::__Order::$order, [$(&mut |cx| {
            let result = ::core::task::ready!(::core::future::Future::poll($future.as_mut(), cx));
            $output = ::core::result::Result::map_err(result, |error| failure.set(Some(error))).ok();
            ::core::task::Poll::Ready($output.is_none())
        }),*])
        .await;
        match failure.into_inner() {
            Some(error) => ::core::result::Result::Err(error),
            None => ::core::result::Result::Ok(($($output.expect("every future has ended"),)*)),
        }
    }};
    (@named $order:ident [$($named:tt)*] $value:expr, $($rest:tt)*) => {
        $crate::try_join!(@named $order [$($named)* (future output $value)] $($rest)*)
    };
    (biased; $($value:expr),* $(,)?) => {
        $crate::try_join!(@named Biased [] $($value,)*)
    };
    ($($value:expr),* $(,)?) => {
        $crate::try_join!(@named Rotating [] $($value,)*)
    };
}

/// Waits for the first of several futures, drops the others, and runs the winner's handler. The syntax is tokio's.
///
/// Each branch is `pattern = future => handler`, or `pattern = future, if condition => handler`. A branch whose
/// condition is false is not polled, and one whose output does not match its pattern drops out. When none is left, a
/// last branch `else => handler` runs. Branches are polled from a varying start, or top down after `biased;`. A
/// branch may have `#[cfg]` attributes, and there may be about 100 branches.
///
/// ```
/// use ringloop::{select, sync::Queue, time::sleep};
/// use std::time::Duration;
///
/// ringloop::run(async {
///     let jobs = Queue::unbounded();
///     jobs.try_put(7).unwrap();
///     let job = select! {
///         Some(job) = jobs.get() => job,
///         () = sleep(Duration::from_secs(60)) => 0,
///     };
///     assert_eq!(job, 7);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// If no branch is left and there is no `else`.
///
/// # Cancel safety
///
/// As safe as its futures. Nothing is polled after the winner, so no output is thrown away.
#[macro_export]
macro_rules! select {
    (@expand $order:ident
        [$(($enabled:ident $future:ident $output:ident ($($cfg:tt)*)
            $pattern:pat, $value:expr, [$($condition:expr)?], $handler:expr))*]
        $otherwise:expr) => {{
        $($(#[cfg $cfg])*
        let ($enabled, mut $output): (bool, _) = (true $(&& $condition)?, None);)*
        {
            $($(#[cfg $cfg])*
            let $future = $value;
            $(#[cfg $cfg])*
            let mut $future = ::core::pin::pin!(::core::future::IntoFuture::into_future($future));)*
            $crate::future::__drive($crate::future::__Order::$order, [$($(#[cfg $cfg])* &mut |cx| {
                if $enabled {
                    let mut output = Some(::core::task::ready!(::core::future::Future::poll($future.as_mut(), cx)));
                    let mut matches = false;
                    // A guard that fails tests the pattern without moving out of the value. It runs once for each
                    // alternative that matches.
                    #[allow(unused, clippy::all)]
                    match output {
                        Some($pattern) if { matches = true; false } => ::core::unreachable!(),
                        _ => {}
                    }
                    $output = output.take_if(|_| matches);
                }
                ::core::task::Poll::Ready($output.is_some())
            }),*])
            .await;
        }
        match () {
            $($(#[cfg $cfg])*
            () if $output.is_some() => match $output {
                Some($pattern) => $handler,
                _ => ::core::unreachable!("the output has matched this pattern before"),
            },)*
            () => $otherwise,
        }
    }};
    (@parse $order:ident $branches:tt) => {
        $crate::select!(@expand $order $branches
            ::core::panic!("every branch of this `select!` is disabled or failed to match: add an `else` branch"))
    };
    (@parse $order:ident $branches:tt else => $otherwise:expr $(,)?) => {
        $crate::select!(@expand $order $branches $otherwise)
    };
    (@parse $order:ident $branches:tt , $($rest:tt)*) => {
        $crate::select!(@parse $order $branches $($rest)*)
    };
    (@parse $order:ident [$($branch:tt)*] $(#[cfg $cfg:tt])*
        $pattern:pat = $value:expr $(, if $condition:expr)? => $handler:block, $($rest:tt)*) => {
        $crate::select!(@parse $order
            [$($branch)* (enabled future output ($($cfg)*) $pattern, $value, [$($condition)?], $handler)] $($rest)*)
    };
    (@parse $order:ident [$($branch:tt)*] $(#[cfg $cfg:tt])*
        $pattern:pat = $value:expr $(, if $condition:expr)? => $handler:block $($rest:tt)*) => {
        $crate::select!(@parse $order
            [$($branch)* (enabled future output ($($cfg)*) $pattern, $value, [$($condition)?], $handler)] $($rest)*)
    };
    (@parse $order:ident [$($branch:tt)*] $(#[cfg $cfg:tt])*
        $pattern:pat = $value:expr $(, if $condition:expr)? => $handler:expr $(, $($rest:tt)*)?) => {
        $crate::select!(@parse $order
            [$($branch)* (enabled future output ($($cfg)*) $pattern, $value, [$($condition)?], $handler)]
            $($($rest)*)?)
    };
    (@parse $($rest:tt)*) => {
        ::core::compile_error!("each branch of `select!` must read `pattern = future => handler,`")
    };
    (biased; $($branches:tt)+) => {
        $crate::select!(@parse Biased [] $($branches)+)
    };
    ($($branches:tt)+) => {
        $crate::select!(@parse Shuffled [] $($branches)+)
    };
}
