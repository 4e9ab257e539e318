"""Gives a run's networks their count tower."""

from collections.abc import Sequence

from clickforest.job import Job
from clickforest.models.counts.fitting import TowerFitting
from clickforest.models.counts.tower import CountTower
from clickforest.models.teacher import Teacher
from clickforest.models.trained import Trained
from clickforest.models.training import saving
from clickforest.models.training.trainer import Member
from clickforest.pipeline.measures.task import Calibration
from clickforest.pipeline.stored.records import Records
from clickforest.stages.earlier_counts import EarlierCounts


def fit_tower(
    job: Job,
    records: Records,
    members: Sequence[Member],
    calibration: Calibration,
    measured: CountTower | None = None,
) -> CountTower | None:
    """For a refit, `measured` is the tower that validation rows chose."""
    by_default = job.model.recipe != "published" and job.train.loss != "power"
    if not (by_default if job.train.counts is None else job.train.counts):
        return None
    trained = Trained([saving.network_of(member, records) for member in members], calibration)
    earlier = EarlierCounts(job, records)()
    fitting = TowerFitting(records, Teacher(trained, records).logits, earlier, job.seed)
    return fitting.repeat(measured.design) if measured else fitting.choose()
