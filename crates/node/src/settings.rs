//! A running node's own settings: telling the admin API what it started with, and following `log.level`.

use std::sync::Arc;

use raftsman_controller::Controller;
use raftsman_metadata::settings::{LOG_LEVEL, Layers, Scope};
use raftsman_peer::settings::{DescribeSettings, SettingsService, StartupSettings};
use raftsman_peer::{Failure, Handler};

use crate::config::Config;

struct Reporter(StartupSettings);

/// Returns a task that does both for as long as it runs.
pub(crate) fn serve(config: &Config, controller: Controller) -> impl Future<Output = ()> + use<> {
    let mut values = config.settings.clone();
    values.iter_mut().filter(|(key, _)| Scope::is_secret(key)).for_each(|(_, value)| value.clear());
    let (reporter, log_level) =
        (Reporter(StartupSettings { values, origins: config.origins.clone() }), config.log_level.clone());
    async move {
        Arc::new(reporter).provide(controller.peers());
        let mut images = controller.images();
        loop {
            let image = images.borrow_and_update().clone();
            let level =
                chosen_log_level(Layers::new(controller.settings()).running(&image, Some(controller.node_id())));
            log_level.send_if_modified(|current| std::mem::replace(current, level) != *current);
            if images.changed().await.is_err() {
                return;
            }
        }
    }
}

/// `log.level`, if anyone has set it.
pub fn chosen_log_level(settings: Layers<'_>) -> Option<String> {
    settings.is_set(LOG_LEVEL).then(|| settings.text(LOG_LEVEL).to_owned())
}

impl Handler<DescribeSettings> for Reporter {
    async fn handle(self: Arc<Self>, _: DescribeSettings) -> Result<StartupSettings, Failure> {
        Ok(self.0.clone())
    }
}
