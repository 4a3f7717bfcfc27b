"""Generated inputs, the same for every side. This runs in both environments."""

import json
from pathlib import Path

import numpy as np

SIDE, IMAGES = 512, 2
DENSE = {"fcos": 80, "retinanet": 80, "rotated_retinanet": 15}
CLASSES = DENSE | {"faster_rcnn": 80}


def random_boxes(rng, count, side, rotated):
    """Centres, sides of 12 to 160 pixels and angles, or else corners."""
    sizes = np.exp(rng.uniform(np.log(12), np.log(160), (count, 2)))
    centres = rng.uniform(sizes / 2, side - sizes / 2)
    if rotated:
        return np.column_stack([centres, sizes, rng.uniform(-np.pi / 2, np.pi / 2, count)])
    return np.column_stack([centres - sizes / 2, centres + sizes / 2])


def training_batch(model, objects):
    """For each image: pixels [H, W, 3], boxes and labels."""
    rng = np.random.default_rng(0)
    return [
        (
            rng.integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8),
            random_boxes(rng, objects, SIDE, model.startswith("rotated")).astype(np.float32),
            rng.integers(0, CLASSES[model], objects),
        )
        for _ in range(IMAGES)
    ]


def scored_images(images, objects, classes, rotated, detections=100):
    """For each image: objects and their labels, then detections, their labels and scores. Most are near an object."""
    rng = np.random.default_rng(0)
    for _ in range(images):
        count = rng.integers(1, 2 * objects)
        truth, labels = random_boxes(rng, count, 640, rotated), rng.integers(0, classes, count)
        near, noise = rng.integers(0, count, detections), rng.uniform(0.02, 0.5, (detections, 1))
        found = truth[near]
        sizes = found[:, 2:4] if rotated else found[:, 2:] - found[:, :2]
        shift, growth = (noise * sizes * rng.uniform(-1, 1, sizes.shape) for _ in range(2))
        found[:, :4] += np.column_stack([shift, growth if rotated else shift + growth])
        guesses = np.where(rng.random(detections) < 0.5, labels[near], rng.integers(0, classes, detections))
        scores = rng.random(detections) ** 3 * (1 - noise[:, 0]) * np.where(guesses == labels[near], 1, 0.5)
        yield truth.round(2), labels, found.round(2), guesses, scores


def write_coco(folder, images=5000):
    """labels.json and results.json, with COCO's numbers of classes and objects."""
    objects, results = [], []
    for image, (truth, labels, found, guesses, scores) in enumerate(scored_images(images, 7, 80, False), 1):
        for boxes in (truth, found):
            boxes[:, 2:] = (boxes[:, 2:] - boxes[:, :2]).round(2)
        for box, label in zip(truth.tolist(), labels.tolist(), strict=True):
            ids = {"id": len(objects) + 1, "image_id": image, "category_id": label + 1}
            objects.append(ids | {"bbox": box, "area": box[2] * box[3], "iscrowd": int(len(objects) % 100 == 99)})
        for box, label, score in zip(found.tolist(), guesses.tolist(), scores.round(5).tolist(), strict=True):
            results.append({"image_id": image, "category_id": label + 1, "bbox": box, "score": score})
    labels = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 640} for n in range(1, images + 1)],
        "annotations": objects,
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, 81)],
    }
    Path(folder, "labels.json").write_text(json.dumps(labels))
    Path(folder, "results.json").write_text(json.dumps(results))


def rotated_images():
    return list(scored_images(1000, 20, 15, True))
