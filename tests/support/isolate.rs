//! Running a test in a process of its own, for those that count descriptors, raise signals or change limits.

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
    let output = command.args([&name, "--exact", "--nocapture"]).env(MARKER, "1").output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{}\n{stdout}\n{stderr}", output.status);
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
