"""The job: its sections, and how it is read from a file, a dict and `--set`."""

from clickforest.job.reading import Changes, JobSource, load_job, read_entries
from clickforest.job.sections import Auto, Job, json_schema, parse_choice

__all__ = [
    "Auto",
    "Changes",
    "Job",
    "JobSource",
    "json_schema",
    "load_job",
    "parse_choice",
    "read_entries",
]
