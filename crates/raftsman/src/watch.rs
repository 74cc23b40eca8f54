//! `--watch`, for the commands that have it.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde::Serialize;

use crate::admin_client::{AdminClient, Refusal};
use crate::output::{self, Output, printable, write_error};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Shows an answer every second. After the first, an outage gets one warning and does not end the command.
pub(crate) async fn watch<T: Serialize>(
    admin: &mut AdminClient,
    output: Output,
    mut fetch: impl AsyncFnMut(&mut AdminClient) -> anyhow::Result<T>,
    render: impl Fn(&T) -> String,
) -> anyhow::Result<()> {
    let lead = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    let mut latest = Some(fetch(admin).await?);
    loop {
        if let Some(answer) = &latest {
            let frame = if output.is_json() {
                serde_json::to_string(answer)?
            } else {
                // The warning on stderr is cleared from the screen with the frame.
                let warning = admin.staleness().map(|warning| format!("\nwarning: {warning}")).unwrap_or_default();
                format!("{lead}{}\n", printable(&(render(answer) + &warning)))
            };
            writeln!(io::stdout(), "{frame}").map_err(write_error)?;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
        match fetch(admin).await {
            Ok(answer) => latest = Some(answer),
            Err(refusal) if refusal.is::<Refusal>() => return Err(refusal),
            Err(outage) => latest.take().into_iter().for_each(|_| output::warn(&outage)),
        }
    }
}
