//! A limiter in the children of a `fork`, as under gunicorn's `--preload`, on a real Redis.
//!
//! Like the other tests that need Redis, it runs with `--ignored` or `--include-ignored`.
#![expect(unsafe_code, reason = "the standard library has no fork")]

fn main() {
    let has = |flag: &str| std::env::args().any(|argument| argument == flag);
    if cfg!(unix) && (has("--ignored") || has("--include-ignored")) {
        #[cfg(unix)]
        unix::children_are_nodes_of_their_own();
        println!("test children_are_nodes_of_their_own ... ok");
    } else {
        println!("test children_are_nodes_of_their_own ... ignored, needs Unix and redis-server");
    }
}

#[cfg(unix)]
mod unix {
    use std::io::{Read, Write};
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::mpsc;

    use sluicegate_bindings::{Answer, Limiter, Options, Request, complete};
    use sluicegate_testkit::redis::{Form, Redis};
    use sluicegate_testkit::{PATIENCE, wait_until};

    const RULES: &str = "rules:
      - {name: quota, match: {api: quota}, algorithm: fixed-window, limit: 3/month}
      - {name: slot, match: {api: slot}, algorithm: concurrency, limit: 1, hold: 10min}";

    fn check(limiter: &Limiter, api: &str) -> Answer {
        let (answers, answered) = mpsc::channel();
        let pending = limiter.check(&Request::new(&[(b"api", api.as_bytes())]));
        complete(pending, move |answer| answers.send(answer).unwrap());
        let answer = answered.recv_timeout(PATIENCE).unwrap().unwrap();
        assert!(!answer.decision.is_degraded());
        answer
    }

    /// Runs `work` in a child, and returns what it returned there.
    fn in_child(work: impl FnOnce() -> String) -> String {
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        // SAFETY: the child leaves by `_exit`, and that it survives the rest is what is being tested.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let written = catch_unwind(AssertUnwindSafe(|| writer.write_all(work().as_bytes())));
            // SAFETY: it ends the process, without running the parent's destructors.
            unsafe { libc::_exit(written.is_err().into()) }
        }
        drop(writer);
        let (mut text, mut status) = (String::new(), 0);
        reader.read_to_string(&mut text).unwrap();
        // SAFETY: `status` is a valid place to write to.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        text
    }

    pub(super) fn children_are_nodes_of_their_own() {
        let redis = Redis::start(Form::Standalone);
        let mut options = Options::default();
        for (name, value) in
            [("rules_text", RULES), ("store", &redis.url()), ("store_timeout", "5s")]
        {
            options.set(name, value).unwrap();
        }
        let mut limiter = Some(Limiter::open(options).unwrap());
        assert!(check(limiter.as_ref().unwrap(), "quota").decision.is_allowed());
        let mut held = check(limiter.as_ref().unwrap(), "slot").ticket;
        assert!(held.is_some());

        let mut child = || {
            in_child(|| {
                let limiter = limiter.take().unwrap();
                drop(held.take());
                assert!(!limiter.is_started());
                assert!(!check(&limiter, "slot").decision.is_allowed());
                let allowed = check(&limiter, "quota").decision.is_allowed();
                wait_until("two nodes", || limiter.status().unwrap().fleet_size >= 2);
                drop(limiter);
                format!("{allowed} {}", rand::random::<u128>())
            })
        };
        let said = [child(), child(), child()];
        let said = said.each_ref().map(|text| text.split_once(' ').unwrap());
        assert_eq!(said.map(|(allowed, _)| allowed), ["true", "true", "false"]);
        assert_ne!(said[0].1, said[1].1, "siblings draw different ids");

        // A child that never uses the limiter has nothing to close.
        in_child(|| limiter.take().unwrap().close().map(|()| String::new()).unwrap());
        let limiter = limiter.unwrap();
        assert!(!check(&limiter, "slot").decision.is_allowed(), "the parent still has its slot");
        drop(held);
        wait_until("the slot", || check(&limiter, "slot").decision.is_allowed());
    }
}
