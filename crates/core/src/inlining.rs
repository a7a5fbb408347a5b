//! Keeping a check's rare branches out of its usual one.

/// Runs a rare branch apart, with a place of its own for the result. Sharing the usual branch's place
/// would keep that in memory too, and copying it from there is a quarter of a check's time.
#[inline(always)]
pub fn out_of_line<T>(make: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn fill<T>(place: &mut Option<T>, make: impl FnOnce() -> T) {
        // There is nothing in it to drop.
        std::mem::forget(place.replace(make()));
    }
    let mut place = None;
    fill(&mut place, make);
    place.expect("it has been filled")
}
