"""The one-file HTML report of a run."""


def write_report(run, summary): ...
