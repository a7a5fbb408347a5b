//! The native methods of `dev.sluicegate.internal.Engine`.
//!
//! Reading a Java string through JNI costs more than a check. So Java writes each call into a direct
//! buffer, its frame, and makes one native call with the frame's address. A plain decision is written
//! back into the frame; any other reply is an array that Java [waits for](Java_dev_sluicegate_internal_Engine_await).
//! Errors are replies too, so nothing here throws.
//!
//! Pointers cross as `long`s, and Java's side keeps these promises: an engine is freed only once its
//! object is unreachable, and a ticket or a pending reply is handed back once.
#![expect(unsafe_code, reason = "JNI passes raw pointers")]

mod calls;
mod frame;
mod sentinel;

use std::time::Duration;

use jni::JNIEnv;
use jni::objects::{GlobalRef, JByteArray, JByteBuffer, JClass, JObject, JString};
use jni::sys::{jint, jlong};
use sluicegate_bindings::{
    Ticket, catch, complete, forward_logs, grpc_outcome, http_outcome, wait,
};

use crate::calls::Engine;
use crate::frame::{Later, Reader, Writer};

/// Hands a value to Java.
fn into_pointer<T>(value: T) -> jlong {
    Box::into_raw(Box::new(value)) as jlong
}

/// Takes a value back from Java.
///
/// # Safety
/// `pointer` came from [`into_pointer`] with the same type, and is never used again.
unsafe fn from_pointer<T>(pointer: jlong) -> T {
    // SAFETY: the caller's promise.
    *unsafe { Box::from_raw(pointer as *mut T) }
}

/// The address of a direct buffer.
#[unsafe(no_mangle)]
extern "system" fn Java_dev_sluicegate_internal_Engine_address(
    env: JNIEnv<'_>,
    _: JClass<'_>,
    buffer: JByteBuffer<'_>,
) -> jlong {
    env.get_direct_buffer_address(&buffer).map_or(0, |address| address as jlong)
}

/// Starts the call in a frame. Returns 0 if the reply is in the frame, and else a pending reply.
///
/// # Safety
/// `engine` is 0 or alive. The frame is this thread's alone, and has `length` bytes, which
/// include the room for a reply.
#[unsafe(no_mangle)]
unsafe extern "system" fn Java_dev_sluicegate_internal_Engine_start(
    _: JNIEnv<'_>,
    _keeps_engine_reachable: JObject<'_>,
    engine: jlong,
    frame: jlong,
    length: jint,
) -> jlong {
    // SAFETY: the caller's promise.
    let (engine, frame) = unsafe {
        let frame = std::slice::from_raw_parts_mut(frame as *mut u8, length as usize);
        ((engine as *const Engine).as_ref(), frame)
    };
    let (short, call) = frame.split_at_mut(size_of::<frame::Short>());
    let short = short.as_chunks_mut().0.try_into().expect("it has that size");
    calls::start(engine, Reader::new(call), short).map_or(0, |later| Box::into_raw(later) as jlong)
}

/// Blocks until a pending reply is there.
///
/// # Safety
/// `pending` came from `start`, and is never used again.
#[unsafe(no_mangle)]
unsafe extern "system" fn Java_dev_sluicegate_internal_Engine_await<'a>(
    env: JNIEnv<'a>,
    _: JClass<'a>,
    pending: jlong,
) -> JByteArray<'a> {
    // SAFETY: the caller's promise.
    let reply = Writer::finish(wait(unsafe { from_pointer::<Later>(pending) }));
    // If it fails, Java has an `OutOfMemoryError` to throw.
    env.byte_array_from_slice(&reply).unwrap_or_default()
}

/// Completes a `CompletableFuture<byte[]>` with a pending reply, now or on the background thread.
///
/// # Safety
/// `pending` came from `start`, and is never used again.
#[unsafe(no_mangle)]
unsafe extern "system" fn Java_dev_sluicegate_internal_Engine_complete(
    env: JNIEnv<'_>,
    _: JClass<'_>,
    pending: jlong,
    future: JObject<'_>,
) {
    // SAFETY: the caller's promise.
    let pending = unsafe { from_pointer::<Later>(pending) };
    let Ok(future) = Callee::new(&env, &future) else { return };
    complete(pending, move |reply| {
        future.call(|env, future| {
            let reply = env.byte_array_from_slice(&Writer::finish(reply))?;
            env.call_method(future, "complete", "(Ljava/lang/Object;)Z", &[(&reply).into()])
                .map(drop)
        });
    });
}

/// Ends a ticket as a call that answered with this HTTP status, or with the gRPC code `!status` if that
/// is below zero; status 0 abandons it. A latency below zero stands for the ticket's age.
///
/// # Safety
/// `ticket` came in a decision, and is never used again.
#[unsafe(no_mangle)]
unsafe extern "system" fn Java_dev_sluicegate_internal_Engine_endTicket(
    _: JNIEnv<'_>,
    _: JClass<'_>,
    ticket: jlong,
    status: jint,
    latency_micros: jlong,
) {
    // SAFETY: the caller's promise.
    let ticket = unsafe { from_pointer::<Ticket>(ticket) };
    let latency = u64::try_from(latency_micros).ok().map(Duration::from_micros);
    let ended = match status {
        0 => ticket.abandon(latency.unwrap_or_default()),
        ..0 => ticket.done(grpc_outcome(!status as u16), latency),
        _ => ticket.done(http_outcome(status as u16), latency),
    };
    if let Err(error) = ended {
        tracing::error!("ending a ticket: {error}");
    }
}

/// Closes and frees an engine.
///
/// # Safety
/// `engine` came from opening one, and is never used again.
#[unsafe(no_mangle)]
unsafe extern "system" fn Java_dev_sluicegate_internal_Engine_free(
    _: JNIEnv<'_>,
    _: JClass<'_>,
    engine: jlong,
) {
    // SAFETY: the caller's promise.
    let engine = unsafe { from_pointer::<Engine>(engine) };
    let freed = catch(|| {
        drop(engine);
        Ok(())
    });
    if let Err(error) = freed {
        tracing::error!("freeing a limiter: {error}");
    }
}

/// A rule's name or a reason, which a decision only points to.
///
/// # Safety
/// `address` and `length` came in a decision, and so are those of a `&'static str`.
#[unsafe(no_mangle)]
unsafe extern "system" fn Java_dev_sluicegate_internal_Engine_text<'a>(
    env: JNIEnv<'a>,
    _: JClass<'a>,
    address: jlong,
    length: jint,
) -> JString<'a> {
    // SAFETY: the caller's promise.
    let text = unsafe { std::slice::from_raw_parts(address as *const u8, length as usize) };
    env.new_string(String::from_utf8_lossy(text)).unwrap_or_default()
}

/// Gives each line of the log to `log.line(level, text)`. That reference also keeps the class loader,
/// and so this library, from being unloaded under its threads.
#[unsafe(no_mangle)]
extern "system" fn Java_dev_sluicegate_internal_Engine_forwardLogs(
    env: JNIEnv<'_>,
    _: JClass<'_>,
    log: JObject<'_>,
) {
    let Ok(log) = Callee::new(&env, &log) else { return };
    forward_logs(move |level, line| {
        log.call(|env, log| {
            let line = env.new_string(line)?;
            let arguments = [(level as jint).into(), (&line).into()];
            env.call_method(log, "line", "(ILjava/lang/String;)V", &arguments).map(drop)
        });
    });
}

/// A Java object that any thread may call.
struct Callee(jni::JavaVM, GlobalRef);

impl Callee {
    fn new(env: &JNIEnv<'_>, object: &JObject<'_>) -> jni::errors::Result<Self> {
        Ok(Self(env.get_java_vm()?, env.new_global_ref(object)?))
    }

    fn call(&self, call: impl FnOnce(&mut JNIEnv<'_>, &GlobalRef) -> jni::errors::Result<()>) {
        // Attaching fails only while the JVM exits. A daemon does not keep it from doing so.
        let Ok(mut env) = self.0.attach_current_thread_as_daemon() else { return };
        if env.with_local_frame(4, |env| call(env, &self.1)).is_err() {
            // No Java caller is there to catch it. This prints the exception and clears it.
            let _ = env.exception_describe();
        }
    }
}
