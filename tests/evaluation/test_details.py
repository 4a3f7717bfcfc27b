"""Mask and keypoint AP, beside pycocotools."""

import json

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

SIZE = 200, 150
KEYS = {"segm": ["mAP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]}
KEYS["keypoints"] = ["mAP", "AP50", "AP75", "APm", "APl", "AR"]


def encoded(pixels):
    rle = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def generated(seed, count, category):
    rng, objects, masks, poses = np.random.default_rng(seed), [], [], []
    for image in range(1, 13):
        for _ in range(rng.integers(0, 7)):
            centre, reach = rng.uniform(0, SIZE), rng.uniform(6, 80)
            turns = np.sort(rng.uniform(0, 2 * np.pi, (rng.integers(1, 3), 9)))
            rings = (
                centre + reach * rng.uniform(0.6, 1, (*turns.shape, 1)) * np.stack([np.cos(turns), np.sin(turns)], 2)
            ).round(2)
            rle = coco_mask.merge(coco_mask.frPyObjects(rings.reshape(len(rings), -1).tolist(), *SIZE[::-1]))
            pixels, crowd = coco_mask.decode(rle), rng.random() < 0.12
            if pixels.sum() < 20:
                continue
            places = centre + reach * rng.uniform(-0.5, 0.5, (count, 2))
            flags = rng.integers(0, 3, count) * (rng.random() < 0.8 and not crowd)
            own = {"image_id": image, "category_id": int(rng.integers(1, 3))}
            as_pixels = crowd or rng.random() < 0.3
            objects.append(
                own
                | {"id": len(objects) + 1, "bbox": coco_mask.toBbox(rle).tolist(), "area": int(pixels.sum())}
                | {"segmentation": encoded(pixels) if as_pixels else rings.reshape(len(rings), -1).tolist()}
                | {"keypoints": np.column_stack([places * (flags > 0)[:, None], flags]).ravel().tolist()}
                | {"num_keypoints": int((flags > 0).sum()), "iscrowd": int(crowd)}
            )
            for _ in range(rng.choice([0, 1, 1, 2, 3, 25], p=[0.1, 0.3, 0.3, 0.15, 0.1, 0.05])):
                shift = np.float32([[1, 0, 0], [0, 1, 0]])
                shift[:, 2] = rng.normal(0, reach / 10, 2).round()
                masks.append(
                    own
                    | {"score": round(rng.random(), 2), "segmentation": encoded(cv2.warpAffine(pixels, shift, SIZE))}
                )
                guess = places + rng.normal(0, reach * rng.uniform(0.02, 0.15), places.shape)
                poses.append(
                    own
                    | {
                        "score": round(rng.random(), 2),
                        "keypoints": np.column_stack([guess, rng.random(count)]).ravel().tolist(),
                    }
                )
    images = [{"id": n, "file_name": f"{n}.jpg", "width": SIZE[0], "height": SIZE[1]} for n in range(1, 13)]
    categories = [{"id": n, "name": f"c{n}", "keypoints": [f"p{k}" for k in range(count)], **category} for n in (1, 2)]
    return {"info": {}, "images": images, "annotations": objects, "categories": categories}, masks, poses


def both_scores(tbx, tmp_path, labels, results, kind, sigmas=None):
    (file := tmp_path / "results.json").write_text(json.dumps(results))
    status, out, error = tbx("eval", labels, file, "--json")
    assert status == 0, error
    truth = COCO(labels)
    theirs = COCOeval(truth, truth.loadRes(str(file)), kind)
    if sigmas:
        theirs.params.kpt_oks_sigmas = np.array(sigmas)
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    ours = json.loads(out)["masks" if kind == "segm" else kind]
    assert 0.02 < ours["mAP"] < 0.95
    return [-1 if ours[key] is None else ours[key] for key in KEYS[kind]], theirs.stats[: len(KEYS[kind])]


@pytest.mark.parametrize("seed", range(4))
def test_mask_scores_are_those_of_pycocotools(tbx, tmp_path, seed):
    document, masks, _ = generated(seed, 1, {})
    (labels := tmp_path / "val.json").write_text(json.dumps(document))
    ours, theirs = both_scores(tbx, tmp_path, labels, masks, "segm")
    assert ours == pytest.approx(theirs, abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("count", "stated", "sigmas"), [(17, {}, None), (3, {}, [0.05] * 3), (2, {"sigmas": [0.1, 0.03]}, [0.1, 0.03])]
)
def test_keypoint_scores_are_those_of_pycocotools(tbx, tmp_path, seed, count, stated, sigmas):
    document, _, poses = generated(seed, count, stated)
    (labels := tmp_path / "val.json").write_text(json.dumps(document))
    ours, theirs = both_scores(tbx, tmp_path, labels, poses, "keypoints", sigmas)
    assert ours == pytest.approx(theirs, abs=1e-9)


def test_on_cocos_own_polygons_and_crowds(tbx, tmp_path, public_data):
    labels = public_data / "coco-tiny/annotations/instances_val2017.json"
    truth, rng = COCO(labels), np.random.default_rng(0)
    results = [
        {key: row[key] for key in ("image_id", "category_id")}
        | {
            "score": rng.random(),
            "segmentation": encoded(np.roll(truth.annToMask(row), rng.integers(-3, 4, 2), (0, 1))),
        }
        for row in truth.anns.values()
    ]
    ours, theirs = both_scores(tbx, tmp_path, labels, results, "segm")
    assert ours == pytest.approx(theirs, abs=1e-9)


def test_masks_of_another_size_and_other_keypoints_are_refused(tbx, tmp_path):
    document, masks, poses = generated(0, 3, {})
    (labels := tmp_path / "val.json").write_text(json.dumps(document))
    for results, message in (
        ([masks[0] | {"segmentation": encoded(np.ones((15, 20)))}], "predicted for it is 20 x 15"),
        ([poses[0] | {"keypoints": [1, 2, 1]}], "have 3 keypoints, and the predictions 1"),
    ):
        (file := tmp_path / "results.json").write_text(json.dumps(results))
        status, _, error = tbx("eval", labels, file)
        assert status == 2 and message in error
