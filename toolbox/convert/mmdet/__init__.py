"""Models from MMDetection and MMRotate. Neither needs to be installed."""
