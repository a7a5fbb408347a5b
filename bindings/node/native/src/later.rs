//! Work whose end JavaScript waits for by a promise, which keeps the process alive meanwhile.

use napi::Env;
use napi::bindgen_prelude::{External, Object};
use sluicegate_bindings::{Answer, Error};

use crate::{Result, internal};

/// What the promise resolves to, for `Engine::unpack`. It is empty once that has been called.
pub(crate) type Parcel = External<Option<Finished>>;

pub enum Finished {
    Check(std::result::Result<Answer, Error>),
    Http(std::result::Result<Answer, Error>),
    Other(std::result::Result<(), Error>),
}

/// A promise, and the function that resolves it from any thread.
pub(crate) fn promise(env: &Env) -> Result<(Object<'_>, impl FnOnce(Finished) + Send + 'static)> {
    let (deferred, promise) = env.create_deferred().map_err(internal)?;
    Ok((promise, move |finished| deferred.resolve(move |_| Ok(Parcel::new(Some(finished))))))
}

/// Does blocking work on a thread of its own, which leaves libuv's few to the application.
pub(crate) fn in_background(
    env: &Env,
    work: impl FnOnce() -> std::result::Result<(), Error> + Send + 'static,
) -> Result<Object<'_>> {
    let (promise, resolve) = promise(env)?;
    std::thread::Builder::new().spawn(|| resolve(Finished::Other(work()))).map_err(internal)?;
    Ok(promise)
}
