"""From a raw click log to a calibrated model that scores in microseconds."""
