"""Simulated logs whose true click probabilities are known, and the demo on one."""

from clickforest.simulation.logs import KINDS, simulate

__all__ = ["KINDS", "simulate"]
