//! Answers that come later.

use std::sync::mpsc;

use futures_channel::oneshot;
use futures_util::FutureExt;
use sluicegate_bindings::{Error, ErrorKind, Pending, complete, wait};
use sluicegate_testkit::PATIENCE;

fn panicking() -> Pending<Result<u8, Error>> {
    Pending::Later(async { panic!("broken {}", 7) }.boxed())
}

#[test]
fn a_slow_answer_holds_up_no_other() {
    let (answers, answered) = mpsc::channel();
    let mut senders = Vec::new();
    for _ in 0..2 {
        let ((sender, receiver), answers) = (oneshot::channel(), answers.clone());
        senders.push(sender);
        let pending = Pending::Later(receiver.map(|number| Ok(number.unwrap())).boxed());
        complete(pending, move |result| answers.send(result).unwrap());
    }
    for number in [2, 1] {
        senders.pop().unwrap().send(number).unwrap();
        assert_eq!(answered.recv_timeout(PATIENCE), Ok(Ok(number)));
    }
}

#[test]
fn a_panic_is_an_error_and_spares_later_callbacks() {
    let expected = Err(Error::new(ErrorKind::Internal, "sluicegate panicked: broken 7"));
    assert_eq!(wait(panicking()), expected);
    complete(panicking(), |_| panic!("in a callback"));
    let (answers, answered) = mpsc::channel();
    complete(panicking(), move |result| answers.send(result).unwrap());
    assert_eq!(answered.recv_timeout(PATIENCE), Ok(expected));
}
