//! Starting converters and sinks.

use std::sync::Arc;
use std::time::Duration;

use hookmill_queue::{Group, Membership};
use hookmill_sink::{Janitor, TopicRetention};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::backends::Backends;

pub struct Workers {
    backends: Backends,
    members: Vec<(Group, Arc<Membership>)>,
}

impl Workers {
    pub fn new(backends: &Backends, groups: &[Group]) -> Self {
        Self { backends: backends.clone(), members: groups.iter().map(|group| (*group, Arc::default())).collect() }
    }

    pub fn memberships(&self) -> Vec<Arc<Membership>> {
        self.members.iter().map(|(_, membership)| membership.clone()).collect()
    }

    /// Starts the workers. With a `retention`, a sink also runs the janitor, which trims topics and removes old rows.
    pub fn start(
        self,
        tasks: &mut JoinSet<anyhow::Result<()>>,
        retention: Option<TopicRetention>,
        finish: &CancellationToken,
    ) {
        for (group, membership) in self.members {
            let (Backends { store, queue, catalog, clock, .. }, finish) = (self.backends.clone(), finish.clone());
            if let (Group::Sink, Some(retention)) = (group, retention) {
                let janitor =
                    Janitor { store: store.clone(), queue: queue.clone(), catalog: catalog.clone(), clock, retention };
                tokio::spawn(janitor.run(membership.clone(), finish.clone()));
            }
            tasks.spawn_blocking(move || {
                Ok(match group {
                    Group::Converter => hookmill_converter::run(&queue, catalog, membership, finish),
                    Group::Sink => hookmill_sink::run(store, &queue, catalog, membership, finish),
                }?)
            });
        }
    }
}

/// Waits until every worker has joined its group. Before that, a sink may not have rewound to refill the store, and a
/// stale read could be reported as fresh.
pub async fn until_joined(memberships: &[Arc<Membership>]) {
    while !memberships.iter().all(|membership| membership.has_joined()) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
