//! A position that duplicates of the descriptor share.

use crate::support::*;
use ringloop::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;

fn duplicate(file: &File) -> std::fs::File {
    file.as_fd().try_clone_to_owned().unwrap().into()
}

#[test]
fn writes_beside_another_writer_overwrite_nothing() {
    run(async {
        let log = tempfile::NamedTempFile::new().unwrap();
        let file = File::create(&log).await.unwrap();
        let header = started(file.write_all(b"header\n")).await;
        let mut twin = duplicate(&file);
        let other = std::thread::spawn(move || (0..3000).try_for_each(|_| twin.write_all(b"theirs\n")));
        header.await.unwrap();
        for _ in 0..300 {
            file.write_all(b"our line\n").await.unwrap();
        }
        other.join().unwrap().unwrap();
        let text = std::fs::read_to_string(&log).unwrap();
        assert_eq!(["header\n", "theirs\n", "our line\n"].map(|line| text.matches(line).count()), [1, 3000, 300]);
        assert_eq!(file.stream_position().await.unwrap(), text.len() as u64);
    });
}

#[test]
fn any_mix_of_calls_on_two_duplicates_does_what_it_does_in_std() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [ours, model] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        [&ours, &model].iter().for_each(|path| std::fs::write(path, pattern(150_000)).unwrap());
        let appends = seed % 3 == 0;
        let mut std = std::fs::File::options().read(true).write(true).append(appends).open(&model).unwrap();
        run(async {
            let file = File::options().read(true).write(true).append(appends).open(&ours).await.unwrap();
            let mut twin = None;
            for step in 0..60 {
                let (len, at) = (random.usize(..if step % 8 == 0 { 70_000 } else { 40 }), random.u64(..150_000));
                let (mut got, mut expected, bytes) = (vec![0; len], vec![0; len], vec![step; len]);
                match random.u8(..8) {
                    0 => assert_eq!(file.write(&bytes).await.unwrap(), std.write(&bytes).unwrap()),
                    1 => assert_eq!(
                        file.seek(SeekFrom::Start(at)).await.unwrap(),
                        std.seek(SeekFrom::Start(at)).unwrap()
                    ),
                    2 => assert_eq!(file.stream_position().await.unwrap(), std.stream_position().unwrap()),
                    3 => {
                        let count = file.read(&mut got).await.unwrap();
                        std.read_exact(&mut expected[..count]).unwrap();
                    }
                    4 | 5 => {
                        // Few enough to show at once, or so many that they come from the buffer until the flush.
                        let count = if random.bool() { 2 } else { 40 };
                        for _ in 0..count {
                            if file.read_exact(&mut got).await.is_ok() {
                                assert!(std.read_exact(&mut expected).is_ok() && got == expected, "seed {seed}");
                            }
                            got.clone_from(&expected);
                        }
                        if count > 2 || step % 2 == 0 {
                            file.flush().await.unwrap();
                        }
                    }
                    _ if step < 20 => {}
                    6 => {
                        let twin = twin.get_or_insert_with(|| duplicate(&file));
                        assert_eq!(twin.read(&mut got).unwrap(), std.read(&mut expected).unwrap());
                    }
                    _ => twin
                        .get_or_insert_with(|| duplicate(&file))
                        .write_all(&bytes)
                        .and(std.write_all(&bytes))
                        .unwrap(),
                }
                assert!(got == expected, "seed {seed}, step {step}");
            }
            assert_eq!(file.into_std().await.unwrap().stream_position().unwrap(), std.stream_position().unwrap());
        });
        assert!(std::fs::read(&ours).unwrap() == std::fs::read(&model).unwrap(), "seed {seed}");
    }
}

#[test]
fn a_child_gets_the_rest_after_the_lines_that_were_read() {
    run(async {
        let input = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&input, "header\n".repeat(100) + "rest").unwrap();
        let file = File::open(&input).await.unwrap();
        for _ in 0..100 {
            file.read_line(&mut String::new()).await.unwrap();
        }
        let output = ringloop::process::Command::new("cat").stdin(duplicate(&file)).output().await.unwrap();
        assert_eq!((output.stdout, file.read(&mut [0]).await.unwrap()), (b"rest".to_vec(), 0));
    });
}

#[test]
fn an_empty_append_keeps_the_position() {
    run(async {
        let log = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&log, "0123456789").unwrap();
        let file = File::options().read(true).append(true).open(&log).await.unwrap();
        file.read_exact(&mut [0; 4]).await.and(file.write(b"").await).unwrap();
        assert_eq!(file.stream_position().await.unwrap(), 4);
    });
}
