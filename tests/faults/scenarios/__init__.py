"""The scenarios, in the order that they run."""

from collections.abc import Callable

from rig.scenario import Result, Rig

from scenarios import brokers, controls, embedded, secure, store, topics, workers

Scenario = Callable[[Rig], Result]

# Servers are restarted early, while they have few topics and tables to recover.
ALL: list[Scenario] = [
    embedded.embedded_kill,
    embedded.embedded_full_disk,
    brokers.one_broker_killed,
    brokers.all_brokers_away,
    brokers.spool,
    brokers.frozen_broker,
    store.store_away,
    store.store_crashes,
    store.store_loses_writes,
    workers.kill_every_stage,
    workers.rolling_restart,
    workers.scale_out_and_in,
    workers.frozen_workers,
    controls.control_early_commit,
    controls.control_no_dedup,
    topics.unfit_topics,
    topics.lost_to_retention,
    topics.recreated_topic,
    secure.secure_cluster,
]

LONG_ONLY: list[Scenario] = [brokers.all_brokers_away, brokers.frozen_broker, store.store_away, topics.recreated_topic]
