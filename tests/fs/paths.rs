use crate::support::*;
use ringloop::fs::{self, File};
use std::ffi::OsStr;
use std::io::ErrorKind::*;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

#[test]
fn files_and_directories_come_and_go_under_names_that_are_bytes() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &[u8]| folder.path().canonicalize().unwrap().join(OsStr::from_bytes(name));
        fs::create_dir_all(at(b"a/b")).await.and(fs::create_dir(at(b"c")).await).unwrap();
        fs::write(at(b"a/\xff"), pattern(3 << 20)).await.unwrap();
        fs::set_permissions(at(b"a/\xff"), PermissionsExt::from_mode(0o640)).await.unwrap();
        assert_eq!(fs::copy(at(b"a/\xff"), at(b"copy")).await.unwrap(), 3 << 20);
        fs::rename(at(b"copy"), at(b"moved")).await.unwrap();
        fs::hard_link(at(b"moved"), at(b"hard")).await.and(fs::symlink("hard", at(b"soft")).await).unwrap();
        fs::remove_file(at(b"moved"))
            .await
            .and(fs::remove_dir(at(b"c")).await)
            .and(fs::remove_dir_all(at(b"a")).await)
            .unwrap();

        assert!(fs::read(at(b"soft")).await.unwrap() == pattern(3 << 20));
        assert_eq!(fs::metadata(at(b"soft")).await.unwrap().permissions().mode() & 0o777, 0o640);
        assert!(
            fs::symlink_metadata(at(b"soft")).await.unwrap().is_symlink() && !fs::try_exists(at(b"a")).await.unwrap()
        );
        assert_eq!(
            (fs::read_link(at(b"soft")).await.unwrap(), fs::canonicalize(at(b"soft")).await.unwrap()),
            ("hard".into(), at(b"hard"))
        );
        assert!(
            fs::read_to_string("/proc/self/status").await.unwrap().contains("Threads:"),
            "a size of zero is not the end"
        );
    });
}

#[test]
fn errors_are_those_of_std() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let (dir, file) = (folder.path(), folder.path().join("file"));
        fs::write(&file, b"\xff").await.unwrap();
        assert_eq!(kind(fs::read_to_string(&file).await), InvalidData);
        assert_eq!(kind(File::create_new(&file).await), AlreadyExists);
        assert_eq!(kind(fs::remove_dir(dir).await), DirectoryNotEmpty);
        for path in
            [dir.into(), dir.join("missing/x"), file.join("x"), dir.join("a\0b"), dir.join("x".repeat(5000)), "".into()]
        {
            assert_eq!(kind(fs::read(&path).await), kind(std::fs::read(&path)), "{path:?}");
            assert_eq!(kind(fs::write(&path, "").await), kind(std::fs::write(&path, "")), "{path:?}");
            assert_eq!(kind(fs::remove_file(&path).await), kind(std::fs::remove_file(&path)), "{path:?}");
            assert_eq!(kind(fs::create_dir(&path).await), kind(std::fs::create_dir(&path)), "{path:?}");
        }
        assert_eq!(
            File::open(&file).await.unwrap().write_all(b"x").await.unwrap_err().raw_os_error(),
            Some(libc::EBADF)
        );
    });
}

#[test]
fn every_mix_of_open_options_does_what_it_does_in_std() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        for bits in 0..128 {
            let [read, write, append, truncate, create, new, exists] = std::array::from_fn(|bit| bits >> bit & 1 == 1);
            let [ours, theirs] = ["ours", "theirs"].map(|name| folder.path().join(format!("{name}{bits}")));
            [&ours, &theirs].iter().filter(|_| exists).for_each(|path| std::fs::write(path, "old").unwrap());
            let opened = File::options()
                .read(read)
                .write(write)
                .append(append)
                .truncate(truncate)
                .create(create)
                .create_new(new)
                .open(&ours)
                .await;
            let expected = std::fs::File::options()
                .read(read)
                .write(write)
                .append(append)
                .truncate(truncate)
                .create(create)
                .create_new(new)
                .open(&theirs);
            assert_eq!(opened.err().map(|error| error.kind()), expected.err().map(|error| error.kind()), "{bits:07b}");
            assert_eq!(std::fs::read(ours).ok(), std::fs::read(theirs).ok(), "{bits:07b}");
        }
    });
}

#[test]
fn a_listing_skips_no_entry_when_its_calls_are_dropped() {
    run(async {
        let (folder, mut names) = (tempfile::tempdir().unwrap(), Vec::new());
        (0..600).for_each(|number| std::fs::write(folder.path().join(number.to_string()), "").unwrap());
        let mut entries = fs::read_dir(folder.path()).await.unwrap();
        assert!(
            fs::read_dir(folder.path())
                .await
                .unwrap()
                .next_entry()
                .await
                .unwrap()
                .unwrap()
                .file_type()
                .await
                .unwrap()
                .is_file()
        );
        loop {
            match poll_once(entries.next_entry()).await.map(Result::unwrap) {
                std::task::Poll::Ready(Some(entry)) => {
                    names.push(entry.file_name().to_str().unwrap().parse::<u32>().unwrap())
                }
                std::task::Poll::Ready(None) => break,
                std::task::Poll::Pending => turns(1).await,
            }
        }
        names.sort_unstable();
        assert!(names.into_iter().eq(0..600));
    });
}

#[test]
fn the_failure_of_a_dropped_change_is_reported() {
    run(async {
        let (reports, folder) = (collect_reports(&ringloop::Handle::current()), tempfile::tempdir().unwrap());
        drop(started(fs::remove_dir_all(folder.path().join("missing"))).await);
        until(|| !reports.borrow().is_empty()).await;
        assert!(reports.take()[0].starts_with("`fs::remove_dir_all` failed after its caller had gone"));
    });
}
