"""Beam transforms that work on the local runner, on Dask and on a cluster alike.

Importing this imports Beam, so do it only where a pipeline is about to run.
"""

from clickforest.runtime import imports

imports.beam()
