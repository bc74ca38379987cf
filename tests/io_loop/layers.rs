//! Rules about the source itself.

use std::path::Path;

/// From the bottom up. Modules in one row do not import from each other.
const LAYERS: [&[&str]; 10] = [
    &["buf"],
    &["sys"],
    &["ring"],
    &["fallback"],
    &["io_loop"],
    &["sync", "future"],
    &["task", "time"],
    &["io"],
    &["net", "fs", "process", "signal"],
    &["compat", "testing", "per_core", "custom"],
];

/// Where `unsafe` may appear: the ring, system calls, the task cell, wakers, pin projection and the adapters.
const MAY_BE_UNSAFE: [&str; 11] = [
    "buf/",
    "ring/",
    "fallback/",
    "io_loop/sched/blocks.rs",
    "sys/",
    "compat/",
    "custom.rs",
    "io_loop/sched/cell.rs",
    "io_loop/sched/waker.rs",
    "future/children.rs",
    "time.rs",
];

/// The files under `src`, with their paths from there. They are built in, so that the test runs anywhere.
fn sources() -> impl Iterator<Item = (String, &'static str)> {
    static SOURCES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src");
    let files = SOURCES.find("**/*.rs").unwrap().filter_map(|entry| entry.as_file());
    files
        .map(|file| (file.path().display().to_string(), file.contents_utf8().unwrap()))
        .filter(|(path, _)| path != "lib.rs")
}

fn code(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.starts_with("//"))
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

#[test]
fn imports_point_down_the_layers() {
    let mut imports = 0;
    for (path, text) in sources() {
        let own = Path::new(&path).with_extension("").iter().next().unwrap().to_str().unwrap().to_owned();
        let own_layer = layer_of(&own).unwrap_or_else(|| panic!("{own} is in no layer"));
        for used in code(text).flat_map(|line| line.split("crate::").skip(1)) {
            let name = used.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            // The macros, which are exported at the root.
            let module = if ["join", "try_join", "select"].contains(&name) { "future" } else { name };
            let layer = layer_of(module).unwrap_or_else(|| panic!("{path} must name the module of `crate::{used}`"));
            assert!(module == own || layer < own_layer, "{path} imports {module}, which is not below it");
            imports += 1;
        }
        assert!(
            !code(text).any(|line| line.contains("super::super")),
            "{path} must use `crate::`, so that this test sees it"
        );
    }
    assert!(imports > 100, "the sources were not found");
}

#[test]
fn only_the_ring_and_its_fallback_name_io_uring_and_unsafe_stays_where_it_belongs() {
    for (path, text) in sources() {
        let takes_entries = path.starts_with("ring/") || path.starts_with("fallback/");
        assert!(takes_entries || !code(text).any(|line| line.contains("io_uring::")), "{path}");
        assert!(
            MAY_BE_UNSAFE.iter().any(|place| path.starts_with(place))
                || !code(text).any(|line| line.contains("unsafe ")),
            "{path}"
        );
    }
}

#[test]
fn the_testing_feature_is_named_only_at_its_seams() {
    let seams = ["sys/network.rs", "ring/hook.rs", "fallback/mod.rs", "io_loop/running.rs"];
    for (path, text) in sources().filter(|(path, _)| !seams.contains(&path.as_str())) {
        assert!(!code(text).any(|line| line.contains("feature = \"testing\"")), "{path} must go through the hook");
    }
}

#[test]
fn each_file_says_its_job_and_each_async_method_what_dropping_it_costs() {
    for (path, text) in sources() {
        assert!(text.starts_with("//! "), "{path} has no header");
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        let is_public_async =
            |line: &str| line.starts_with("pub async fn") || line.starts_with("$($visibility)? async fn");
        for at in (0..lines.len()).filter(|&at| is_public_async(lines[at]) && !lines[at].contains("fn drive")) {
            let mut docs = lines[..at].iter().rev().take_while(|line| line.starts_with("///") || line.starts_with('#'));
            assert!(docs.any(|line| line.ends_with("# Cancel safety")), "{path}: {}", lines[at]);
        }
    }
}
