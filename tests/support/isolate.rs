//! Running a test in a process of its own, for those that count descriptors, raise signals or change limits.

use std::io::{self, Write};
use std::process::Command;
use std::{env, fs, thread};

const MARKER: &str = "RINGLOOP_ISOLATED_TEST";

/// Starts this test binary again with only the calling test, and runs `test` there, with a deadline.
pub fn isolated(test: impl FnOnce()) {
    if env::var_os(MARKER).is_some() {
        return super::with_deadline(test);
    }
    let name = thread::current().name().expect("the harness names each test's thread").to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([&name, "--exact", "--nocapture"]).env(MARKER, "1");
    let output = apart_from_descriptors(|| command.output().unwrap());
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{}\n{stdout}\n{stderr}", output.status);
    // Past the harness, which would hide them.
    stderr.lines().filter(|line| line.starts_with("SKIPPED")).for_each(|line| _ = writeln!(io::stderr(), "{line}"));
}

/// Calls `start` on a thread that has only the standard descriptors. A child holds all of its parent's until its exec,
/// so a socket that another test closes meanwhile would stay open.
fn apart_from_descriptors<T: Send>(start: impl FnOnce() -> T + Send) -> T {
    let apart = || {
        // SAFETY: the flag gives this thread a table of its own first, and `start` uses no descriptor from before.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
        start()
    };
    thread::scope(|scope| scope.spawn(apart).join().unwrap())
}

/// How many descriptors this process has open. Only meaningful inside [`isolated`].
pub fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Sets this process's soft limit on `resource`, to no more than the hard one, and returns what it set.
pub fn set_limit(resource: libc::__rlimit_resource_t, soft: u64) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid `rlimit`.
    unsafe {
        assert_eq!(libc::getrlimit(resource, &mut limit), 0);
        limit.rlim_cur = soft.min(limit.rlim_max);
        assert_eq!(libc::setrlimit(resource, &limit), 0);
    }
    limit.rlim_cur
}

/// Makes one system call fail with `errno` on this thread and in its children, as a container's seccomp filter does.
pub fn deny_system_call(call: libc::c_long, errno: i32) -> io::Result<()> {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the program outlives the call, which copies it.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) == 0
    };
    if installed { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Runs `test` on a thread with a network of its own: a loopback device, set up by `commands`. It says that it was
/// skipped where that needs a privilege, a program or a kernel module that is missing.
///
/// It is [`isolated`] too, as another test's child would hold its sockets open between its fork and its exec.
pub fn on_private_network(commands: &[&str], test: impl FnOnce() + Send) {
    let name = thread::current().name().unwrap_or("a test").to_owned();
    let succeeds =
        |command: &&str| Command::new("sh").args(["-c", command]).output().is_ok_and(|output| output.status.success());
    let set_up_and_test = || {
        // SAFETY: the call takes no pointers, and changes only this thread and its children.
        let is_private = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
        if is_private && ["ip link set lo up"].iter().chain(commands).all(succeeds) {
            test();
        } else {
            _ = writeln!(io::stderr(), "SKIPPED {name}: it needs a network namespace, and {commands:?}");
        }
    };
    let on_thread = thread::Builder::new().name(name.clone());
    isolated(|| thread::scope(|scope| _ = on_thread.spawn_scoped(scope, set_up_and_test).unwrap()));
}
