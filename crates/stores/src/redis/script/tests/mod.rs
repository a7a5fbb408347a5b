//! The script on a real Redis, under a clock that the test sets.

mod differential;
mod timelines;

use redis::{Connection, FromRedisValue, cmd};
use sluicegate_core::store::BucketCharge;
use sluicegate_core::{Charge, FleetSecret, Key, Quota, RuleName, Timestamp};
use sluicegate_testkit::redis::{Form, Redis};

use super::super::keys::{Bucket, Keys};
use super::{APPLY, Answers, Arguments, Circumstances, Line};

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
}

impl Rig {
    fn start() -> Self {
        let redis = Redis::start(Form::Standalone);
        let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
        let text = [TEST_CLOCK, APPLY.text].concat();
        let script = cmd("SCRIPT").arg("LOAD").arg(text).query(&mut connection).unwrap();
        let keys = Keys::new("sg", FleetSecret::default()).unwrap();
        let now = Timestamp(1_800_000_000_000_000);
        Self { redis, connection, script, keys, now, is_full: false }
    }

    fn call(&mut self, requests: &[Vec<Line>]) -> Answers {
        let mut arguments = Arguments::default();
        requests.iter().for_each(|request| arguments.push(request.iter().cloned()));
        let circumstances = Circumstances { timeout: Default::default(), is_full: self.is_full };
        let mut command = cmd("EVALSHA");
        arguments.write(command.arg(&self.script), &self.keys, self.now, circumstances);
        let reply = command.arg(self.now.0).query(&mut self.connection).unwrap();
        let read = arguments.read(&reply, circumstances);
        read.unwrap_or_else(|| panic!("{reply:?} for {requests:?}")).1.unwrap()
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
    let field = matches!(charge.quota, Quota::Tally(_)).then_some(bucket);
    Line { bucket, parent, charge, payload: None, field, is_unbounded: true }
}
