"""Arrows that point roughly up: each has a mask, a rotated box and three keypoints."""

import json

import cv2
import numpy as np

NAMES = ["tip", "left_wing", "right_wing"]
ARROW = np.array([[1, 0], [-1, -0.7], [-0.5, 0], [-0.75, 0.35], [-1, 0.7]])


def write_arrows(root, counts=None, size=(80, 64), names=NAMES, objects=2, length=(9, 14), rotated=False):
    rng = np.random.default_rng(0)
    for split, count in (counts or {"train": 14, "val": 5}).items():
        images, rows = [], []
        (root / split).mkdir(parents=True)
        for number in range(1, count + 1):
            pixels = rng.integers(0, 60, (size[1], size[0], 3), np.uint8)
            for slot in range(objects if number > 1 else 0):
                angle, reach = rng.uniform(-2.2, -0.9), rng.uniform(*length)
                turn = reach * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
                centre = (slot + 0.5) / objects * size[0], rng.uniform(0.3, 0.7) * size[1]
                outline = ARROW @ turn + centre
                cv2.fillPoly(pixels, [(16 * (outline - 0.5)).round().astype(np.int32)], (255, 220, 180), 8, 4)
                row = {"id": len(rows) + 1, "image_id": number, "category_id": 1, "iscrowd": 0}
                row |= {"bbox": [*outline.min(0), *np.ptp(outline, axis=0)], "area": np.ptp(outline, axis=0).prod()}
                if rotated:
                    row |= {"bbox": [*centre, 2 * reach, 1.4 * reach, -np.degrees(angle)], "bbox_mode": "XYWHA_ABS"}
                points = np.column_stack([outline[[0, 1, 4]], [2, 2, 2]]).ravel().tolist()
                rows.append(row | {"segmentation": [outline.ravel().tolist()], "keypoints": points, "num_keypoints": 3})
            cv2.imwrite(str(root / split / f"{split}{number}.png"), pixels)
            images.append({"id": number, "file_name": f"{split}{number}.png", "width": size[0], "height": size[1]})
        categories = [
            {"id": 1, "name": "arrow", "keypoints": names, "skeleton": [[1, 2], [1, 3]], "sigmas": [0.15] * 3}
        ]
        document = {"info": {}, "images": images, "annotations": rows, "categories": categories}
        (root / f"{split}.json").write_text(json.dumps(document))
    return root
