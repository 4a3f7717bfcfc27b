"""Faults in a dataset: all of them for `tbx data check`, and the cheap ones before training."""
