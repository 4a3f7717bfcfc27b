"""Checks imported models against MMDetection and MMRotate. Run it with `make agreement PEER=ENVIRONMENT`."""
