//! The script on a real Redis, under a clock that the test sets.

mod differential;
mod records;
mod timelines;

use std::collections::VecDeque;

use redis::{Connection, FromRedisValue, cmd};
use sluicegate_core::store::{BucketCharge, Failure, Verdicts};
use sluicegate_core::{Charge, FleetSecret, Key, Quota, RuleName, Timestamp};
use sluicegate_testkit::redis::{Form, Redis};

use super::super::keys::{Bucket, Keys};
use super::{APPLY, Answers, Arguments, Circumstances, Line, Request, Seen};

/// Goes before the script. It takes the time from the last argument, and notes when each key would
/// expire by that clock in place of letting it.
const TEST_CLOCK: &str = "
local real, micros = redis.call, tonumber(table.remove(ARGV))
local redis = { call = function(command, key, ...)
  if command == 'TIME' then return { math.floor(micros / 1e6), micros % 1e6 } end
  if command ~= 'SET' and command ~= 'PEXPIRE' then return real(command, key, ...) end
  if command == 'SET' then real('SET', key, (...)) end
  real('HSET', 'expiries', key, string.format('%.0f', micros + 1000 * select(-1, ...)))
end }
";

struct Rig {
    redis: Redis,
    connection: Connection,
    script: String,
    keys: Keys,
    now: Timestamp,
    is_full: bool,
    calls: usize,
}

impl Rig {
    fn start() -> Self {
        let redis = Redis::start(Form::Standalone);
        let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
        let text = [TEST_CLOCK, APPLY.text].concat();
        let script = cmd("SCRIPT").arg("LOAD").arg(text).query(&mut connection).unwrap();
        let keys = Keys::new("sg", FleetSecret::default()).unwrap();
        let now = Timestamp(1_800_000_000_000_000);
        Self { redis, connection, script, keys, now, is_full: false, calls: 0 }
    }

    /// Sends requests as a batch does, and gives their positions and answers in the order that they were applied.
    fn apply(&mut self, requests: &[Vec<Line>]) -> Vec<(usize, Result<Verdicts, Failure>)> {
        let (mut due, mut seen) = (VecDeque::from_iter(0..requests.len()), Seen::default());
        let mut answered = Vec::new();
        while !due.is_empty() {
            let (mut arguments, mut sent) = (Arguments::default(), Vec::new());
            while let Some(&at) = due.front() {
                let request = Request::new(requests[at].iter().cloned(), &mut seen);
                if !arguments.has_room_for(&request) {
                    break;
                }
                arguments.push(request);
                sent.extend(due.pop_front());
            }
            let answers =
                self.run(&arguments).unwrap_or_else(|| panic!("not understood: {requests:?}"));
            seen.extend(answers.seen);
            for (at, answer) in sent.into_iter().zip(answers.requests) {
                match answer {
                    Some(answer) => answered.push((at, answer)),
                    None => due.push_back(at),
                }
            }
        }
        answered
    }

    fn run(&mut self, arguments: &Arguments) -> Option<Answers> {
        let circumstances = Circumstances { timeout: Default::default(), is_full: self.is_full };
        let mut command = cmd("EVALSHA");
        arguments.write(command.arg(&self.script), &self.keys, self.now, circumstances);
        self.calls += 1;
        let reply = command.arg(self.now.0).query(&mut self.connection).ok()?;
        arguments.read(&reply, circumstances)?.1
    }

    /// The answers in the requests' order.
    fn call(&mut self, requests: &[Vec<Line>]) -> Vec<Result<Verdicts, Failure>> {
        let mut answers = self.apply(requests);
        answers.sort_by_key(|&(at, _)| at);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    fn name(&self, bucket: Bucket) -> String {
        let mut name = String::new();
        self.keys.name(bucket, &mut name);
        name
    }

    fn query<T: FromRedisValue>(&mut self, words: &[&[u8]]) -> T {
        redis::Cmd::new().arg(words).query(&mut self.connection).unwrap()
    }
}

/// A charge to the bucket that a name has for the key `a`.
fn line(name: &str, charge: Charge) -> Line {
    let named = BucketCharge::new(RuleName::new(name), Key::of(b"a"), charge);
    let secret = FleetSecret::default();
    let (bucket, parent) = (Bucket::of(&named, &secret), Bucket::parent_of(&named, &secret));
    let hash = matches!(charge.quota, Quota::Tally(_)).then_some(bucket);
    Line { bucket, parent, charge, payload: None, hash, is_unbounded: true }
}
