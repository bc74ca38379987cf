//! The sizes of the loop's types.

#[test]
fn the_handles_that_programs_hold_many_of_stay_small() {
    assert_eq!(size_of::<Option<ringloop::Task<String>>>(), 8);
    assert_eq!(size_of::<Option<ringloop::Handle>>(), 8);
    assert_eq!(size_of::<Option<ringloop::Remote>>(), 8);
    assert_eq!(size_of::<Option<ringloop::task::CancelHandle>>(), 8);
    assert_eq!(size_of::<ringloop::time::Sleep>(), 40);
    assert_eq!(size_of::<ringloop::Buf>(), 40);
}
