//! Shows on a terminal that a long call is under way.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};

const TICK: Duration = Duration::from_millis(200);

pub(crate) async fn spinning<T>(message: &'static str, call: impl Future<Output = T>) -> T {
    let spinner = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(TICK);
    call.await
}
