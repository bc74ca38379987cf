//! How other threads reach a loop: what they can send, the eventfd that announces it, and the directory of loops.

use super::callback::Origin;
use super::mailbox::{Bell, Mailbox};
use super::timers::TimerId;
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, PoisonError, RwLock};

pub(super) type Call = Box<dyn FnOnce() + Send>;

/// What has arrived since the loop last looked.
#[derive(Default)]
pub(super) struct Mail {
    pub(super) wakes: Vec<u32>,
    /// The members of `wakes`, so that waking in a tight loop takes no memory.
    woken: HashSet<u32>,
    pub(super) calls: Vec<(Call, Origin)>,
    pub(super) dropped_timers: Vec<TimerId>,
}

pub(super) type Inbox = Mailbox<Mail, Arc<File>>;

impl Bell for Arc<File> {
    fn ring(&self) {
        // Fails only if the counter is full, which takes 2^64 rings.
        _ = (&**self).write(&1u64.to_ne_bytes());
    }
}

/// The open loops, by id. Wakers and alarms name their loop by number, so they keep nothing of it alive.
struct Directory {
    inboxes: BTreeMap<u32, Arc<Inbox>>,
    last_id: u32,
}

static DIRECTORY: RwLock<Directory> = RwLock::new(Directory { inboxes: BTreeMap::new(), last_id: 0 });

/// Makes an inbox, and gives it an id that is not zero.
pub(super) fn open(bell: Arc<File>) -> (u32, Arc<Inbox>) {
    let inbox = Arc::new(Inbox::new(bell));
    let Directory { inboxes, last_id } = &mut *DIRECTORY.write().unwrap_or_else(PoisonError::into_inner);
    *last_id = last_id.wrapping_add(1);
    while *last_id == 0 || inboxes.contains_key(last_id) {
        *last_id = last_id.wrapping_add(1);
    }
    inboxes.insert(*last_id, inbox.clone());
    (*last_id, inbox)
}

/// Refuses further mail. What has already arrived can still be taken.
pub(super) fn close(loop_id: u32) {
    let inbox = DIRECTORY.write().unwrap_or_else(PoisonError::into_inner).inboxes.remove(&loop_id);
    if let Some(inbox) = inbox {
        inbox.close();
    }
}

fn post_by_id(loop_id: u32, add: impl FnOnce(&mut Mail)) {
    let inbox = DIRECTORY.read().unwrap_or_else(PoisonError::into_inner).inboxes.get(&loop_id).cloned();
    if let Some(inbox) = inbox {
        _ = inbox.post((), |mail, ()| add(mail));
    }
}

#[cold]
pub(super) fn wake(loop_id: u32, slot: u32) {
    post_by_id(loop_id, |mail| {
        if mail.woken.insert(slot) {
            mail.wakes.push(slot);
        }
    });
}

#[cold]
pub(super) fn remove_timer(loop_id: u32, timer: TimerId) {
    post_by_id(loop_id, |mail| mail.dropped_timers.push(timer));
}
