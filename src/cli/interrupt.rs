//! Ctrl-C.
//!
//! The first press cancels the running statement. If that is not enough, a second press ends the
//! process, as does a short wait outside the shell. That is safe: a commit is whole or absent.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};
use upfuse_storage::util::lock;

use super::console::say;
use upfuse::{Canceller, Error, ErrorKind, Result};

const GRACE_PERIOD: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
struct State {
    in_shell: bool,
    running: bool,
    pressed: bool,
}

#[derive(Clone, Default)]
pub(super) struct Interrupts(Arc<Mutex<State>>);

impl Interrupts {
    pub fn watch(canceller: Canceller) -> Result<Self> {
        let interrupts = Self::default();
        interrupts.clone().start(canceller).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot listen for Ctrl-C: {error}"))
        })?;
        Ok(interrupts)
    }

    fn start(self, canceller: Canceller) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let entered = runtime.enter();
        #[cfg(unix)]
        let mut presses = {
            survive_file_size_limit();
            signal(SignalKind::interrupt())?
        };
        #[cfg(windows)]
        let mut presses = tokio::signal::windows::ctrl_c()?;
        drop(entered);
        let listen = async move {
            while presses.recv().await.is_some() {
                if self.press(&canceller) {
                    let _ = tokio::time::timeout(GRACE_PERIOD, presses.recv()).await;
                    exit_cancelled();
                }
            }
        };
        std::thread::Builder::new()
            .name("upfuse-signals".into())
            .spawn(move || runtime.block_on(listen))?;
        Ok(())
    }

    /// Returns whether the process should now exit.
    fn press(&self, canceller: &Canceller) -> bool {
        let mut state = self.state();
        match (state.running, state.in_shell) {
            (false, true) => {}
            (false, false) => {
                say("error: cancelled");
                std::process::exit(1);
            }
            (true, _) if std::mem::replace(&mut state.pressed, true) => exit_cancelled(),
            (true, _) => canceller.cancel(),
        }
        !state.in_shell
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    /// From now on, a press while nothing runs is left to the line editor.
    pub fn enter_shell(&self) {
        self.state().in_shell = true;
    }

    /// Runs work that a press should cancel. Also returns whether there was one.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> (T, bool) {
        let was_running = std::mem::replace(&mut self.state().running, true);
        let result = work();
        let mut state = self.state();
        state.running = was_running;
        let pressed = state.pressed;
        state.pressed &= was_running;
        (result, pressed)
    }

    /// Waits, unless there is a press first. Says whether it waited to the end.
    pub fn pause(&self, time: Duration) -> bool {
        let end = Instant::now() + time;
        while self.check().is_ok() && Instant::now() < end {
            std::thread::sleep(end.saturating_duration_since(Instant::now()).min(POLL));
        }
        self.check().is_ok()
    }

    /// Fails after a press, within [`Self::during`].
    pub fn check(&self) -> Result<()> {
        if self.state().pressed {
            Err(cancelled())
        } else {
            Ok(())
        }
    }
}

/// Raises `cancel` at Ctrl-C or SIGTERM. A second signal, or a long wait, ends the process.
pub(super) fn cancel_on_signals(cancel: upfuse_storage::Cancel) -> Result<()> {
    let start = || -> io::Result<()> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        let entered = runtime.enter();
        #[cfg(unix)]
        let (mut terminate, mut interrupt) = {
            survive_file_size_limit();
            (
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
            )
        };
        #[cfg(windows)]
        let (mut terminate, mut interrupt) = (
            tokio::signal::windows::ctrl_shutdown()?,
            tokio::signal::windows::ctrl_c()?,
        );
        drop(entered);
        let listen = async move {
            let mut next = async || {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
            };
            next().await;
            cancel.cancel();
            let _ = tokio::time::timeout(20 * GRACE_PERIOD, next()).await;
            exit_cancelled()
        };
        let thread = std::thread::Builder::new().name("upfuse-signals".into());
        thread.spawn(move || runtime.block_on(listen)).map(drop)
    };
    start().map_err(|error| Error::new(ErrorKind::Io, format!("cannot listen for Ctrl-C: {error}")))
}

pub(super) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "cancelled")
}

/// With a handler for SIGXFSZ, passing a limit on file size is a write error, and does not kill the process.
#[cfg(unix)]
pub(super) fn survive_file_size_limit() {
    const SIGXFSZ: i32 = 25;
    let _ = signal(SignalKind::from_raw(SIGXFSZ));
}

pub(super) fn exit_cancelled() -> ! {
    say("error: cancelled; a write that was under way is either complete or absent");
    std::process::exit(1)
}
