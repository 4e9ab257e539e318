"""A job in its folder: prepare, train, publish and report, each only if it is due."""
