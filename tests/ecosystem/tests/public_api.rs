//! Compares the crate's public API with `public-api.txt`. To change it on purpose, run this with `UPDATE_API=1`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

#[test]
fn the_public_api_is_the_listed_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let target = root.join("target");
    let mut rustdoc = Command::new(env!("CARGO"));
    rustdoc.args("rustdoc --quiet --lib --all-features --target-dir".split(' ')).arg(&target);
    // rustdoc's JSON is unstable. Naming the crate turns it on without rebuilding the dependencies.
    rustdoc.args("-- -Zunstable-options --output-format=json".split(' ')).env("RUSTC_BOOTSTRAP", "ringloop");
    assert!(rustdoc.current_dir(&root).status().unwrap().success());

    let api = public_api::Builder::from_rustdoc_json(target.join("doc/ringloop.json"));
    let actual = api.omit_blanket_impls(true).omit_auto_trait_impls(true).build().unwrap().to_string();
    if std::env::var_os("UPDATE_API").is_some() {
        return std::fs::write(root.join("public-api.txt"), actual).unwrap();
    }
    let listed = std::fs::read_to_string(root.join("public-api.txt")).unwrap();
    let (actual, listed): (BTreeSet<_>, BTreeSet<_>) = (actual.lines().collect(), listed.lines().collect());
    let (removed, added): (Vec<_>, Vec<_>) =
        (listed.difference(&actual).collect(), actual.difference(&listed).collect());
    assert!(removed.is_empty() && added.is_empty(), "removed, which breaks users: {removed:#?}\nadded: {added:#?}");
}
