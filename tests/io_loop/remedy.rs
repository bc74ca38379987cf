//! What a user is told when a library needs tokio's runtime, and the loop has none.

use crate::support::*;
use ringloop::Handle;

async fn needs_tokio() {
    tokio::time::sleep(millis(1)).await;
}

#[test]
fn the_report_and_the_join_error_name_the_feature() {
    run(async {
        let reports = collect_reports(&Handle::current());
        ringloop::spawn(needs_tokio());
        let error = ringloop::spawn(needs_tokio()).await.unwrap_err().to_string();
        let [report] = &reports.take()[..] else { panic!("there should be one report") };
        for message in [&error, report] {
            assert!(message.contains("there is no reactor running"), "{message}");
            assert!(message.contains("`tokio-runtime`") && message.contains("run_with_tokio"), "{message}");
        }
        let other = ringloop::spawn(async { panic!("something else") }).await.unwrap_err();
        assert!(!other.to_string().contains("tokio"));
    });
}

#[test]
fn the_main_future_s_panic_resumes_unchanged_with_the_remedy_on_stderr() {
    const CHILD: &str = "RINGLOOP_TEST_REMEDY";
    if std::env::var_os(CHILD).is_some() {
        return assert!(!panic_message(|| run(needs_tokio())).contains("ringloop"));
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--exact", std::thread::current().name().unwrap()]).env(CHILD, "1").output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("ringloop: this code needs tokio's runtime"));
}
