"""From log files to a records folder: parse, fit, write."""

from clickforest.pipeline.prepare.stages import prepare

__all__ = ["prepare"]
