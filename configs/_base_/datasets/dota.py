"""DOTA 1.0. data/dota holds train/ and val/, each with images/ and labelTxt/. Cut the tiles first:

tbx data tile data/dota data/dota_tiles --size 1024 --overlap 200
"""

resize = dict(type="Resize", scale=(1024, 1024), interpolation="bilinear")
flip = dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"])

train_dataloader = dict(
    dataset=dict(
        type="DetectionDataset",
        data_root="data/dota_tiles",
        filter_cfg=dict(filter_empty_gt=True),
        pipeline=[resize, flip],
    ),
)
# Validation tiles the whole images on the fly, and merges.
val_dataloader = dict(batch_size=2, dataset=dict(type="DetectionDataset", data_root="data/dota", pipeline=[resize]))
val_cfg = dict(tile=dict(size=1024, overlap=200))
val_evaluator = dict(type="VOCMetric", eval_mode="11points")
