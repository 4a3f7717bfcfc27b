"""The classes of public datasets, in the order that MMDetection and MMRotate number them."""


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


COCO = _names(
    """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign,
    parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella,
    handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard,
    surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange,
    broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop,
    mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors,
    teddy bear, hair drier, toothbrush"""
)
VOC = _names(
    """aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse, motorbike, person,
    pottedplant, sheep, sofa, train, tvmonitor"""
)
DOTA = _names(
    """plane, baseball-diamond, bridge, ground-track-field, small-vehicle, large-vehicle, ship, tennis-court,
    basketball-court, storage-tank, soccer-ball-field, roundabout, harbor, swimming-pool, helicopter"""
)

BY_DATASET = {
    "CocoDataset": COCO,
    "VOCDataset": VOC,
    "DOTADataset": DOTA,
    "DOTAv15Dataset": (*DOTA, "container-crane"),
    "DOTAv2Dataset": (*DOTA, "container-crane", "airport", "helipad"),
    "HRSCDataset": ("ship",),
}
