"""Turns a run's trained networks into each label's scores: a calibration, and a count tower."""

from collections.abc import Sequence

from clickforest.job import Job
from clickforest.models.counts.fitting import TowerFitting
from clickforest.models.teacher import Teacher
from clickforest.models.trained import LabelOutput, Trained
from clickforest.models.training import saving
from clickforest.models.training.calibration import calibration_of, calibration_of_refit
from clickforest.models.training.trainer import Member
from clickforest.pipeline.measures.task import Calibration
from clickforest.pipeline.stored.records import Records
from clickforest.stages.earlier_counts import EarlierCounts


def _wants_tower(job: Job) -> bool:
    """A tower would take the position's effect for the item's."""
    has_position = any(feature.is_position for feature in job.features.values())
    by_default = job.model.recipe != "published" and job.train.loss != "power"
    return not has_position and (by_default if job.train.counts is None else job.train.counts)


def fit_outputs(
    job: Job,
    records: Records,
    members: Sequence[Member],
    earlier_slopes: Sequence[float] = (),
    measured: Sequence[LabelOutput] = (),
) -> list[LabelOutput]:
    """For a refit, `measured` are those that validation rows chose."""
    networks = [saving.network_of(member, records) for member in members]
    plain = [LabelOutput(Calibration())] * len(records.labels)
    whole, outputs = Teacher(Trained(networks, plain), records), []
    for number in range(len(plain)):
        teacher = whole.of_label(number)
        own, raw = teacher.records, teacher.logits
        calibration, tower = Calibration(), None
        if members[0].record.train.calibrate and measured:
            calibration = calibration_of_refit(raw, own, measured[number].calibration.slope)
        elif members[0].record.train.calibrate:
            calibration = calibration_of(
                raw, own, earlier_slopes[number] if earlier_slopes else None
            )
        if _wants_tower(job):
            earlier = EarlierCounts(job, own)()
            fitting = TowerFitting(own, lambda rows: calibration(raw(rows)), earlier, job.seed)  # noqa: B023
            chosen = measured[number].tower if measured else None
            tower = fitting.repeat(chosen.design) if chosen else fitting.choose()
        outputs.append(LabelOutput(calibration, tower))
    return outputs
