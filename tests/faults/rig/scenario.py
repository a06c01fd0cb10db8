"""What a scenario is given, and what it hands back."""

from dataclasses import dataclass

from rig.cluster import Cluster
from rig.ledger import Tally
from rig.pipeline import PARTITIONS, Pipeline


@dataclass(frozen=True)
class Rig:
    pipeline: Pipeline
    cluster: Cluster
    secure_cluster: Cluster
    is_short: bool

    def point_at(self, cluster: Cluster) -> Pipeline:
        """Starts whichever of the cluster's servers are not running."""
        cluster.start()
        namespace = self.pipeline.folder.name
        self.pipeline.settings = cluster.settings() | {
            "HOOKMILL_NAMESPACE": namespace,
            "HOOKMILL_PARTITIONS": str(PARTITIONS),
        }
        return self.pipeline

    def on_cluster(self) -> Pipeline:
        """A pipeline with its topics, tables and app, and no process yet."""
        pipeline = self.point_at(self.cluster)
        pipeline.command("migrate")
        pipeline.make_app()
        return pipeline

    def pick(self, short: int, long: int) -> int:
        return short if self.is_short else long


@dataclass(frozen=True)
class Result:
    note: str
    tally: Tally | None = None
    is_control: bool = False
    """A control spoils the pipeline on purpose, and has checked that its tally shows it."""

    @property
    def has_passed(self) -> bool:
        return self.tally is None or self.tally.is_exact != self.is_control
