//! Work that blocks, and that handles keys.

/// Runs `work` on another thread, and then wipes the stack that it used. `None` if it panicked.
pub async fn spawn_wiped<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    spawn(work, super::wipe_stack).await
}

/// The same for a step of a call, which can reach deeper.
pub async fn spawn_deeply_wiped<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    spawn(work, super::wipe_deep_stack).await
}

async fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
    wipe: fn(),
) -> Option<T> {
    /// In a frame of its own, so that its locals lie below the wiping.
    #[inline(never)]
    fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    let working = tokio::task::spawn_blocking(move || {
        let result = run(work);
        wipe();
        result
    });
    working.await.ok()
}
