"""All but the model, for a fitted recipe that starts from a trained detector."""

_base_ = ["runtime/default.py", "datasets/lite.py", "schedules/lite.py"]
