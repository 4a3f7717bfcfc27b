"""What both sides of the comparison with Ultralytics share. This runs in both environments."""

SIDE, BATCH = 640, 4
IMAGES = 128  # of the dataset, which is several times what Ultralytics keeps decoded by default
STEPS = 6
LOADED, PREDICTED = 16, 20  # batches and images in a turn


def from_jpeg(file, photo, threads, prepared):
    """The work returns the file's bytes."""
    import os

    import cv2
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    def work():
        for _ in range(PREDICTED):
            session.run(None, {"images": prepared(cv2.imread(photo, cv2.IMREAD_COLOR_RGB))})
        return os.path.getsize(file)

    return work
