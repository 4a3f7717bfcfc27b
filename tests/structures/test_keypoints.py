import pytest
import torch

from toolbox.structures import Keypoints, Skeleton

MIRROR = torch.tensor([[-1.0, 0, 100], [0, 1, 0], [0, 0, 1]]).double()


@pytest.mark.parametrize(
    ("names", "mirror"),
    [
        (["nose", "left_eye", "right_eye"], [0, 2, 1]),
        (["RWrist", "neck", "LWrist"], [2, 1, 0]),
        (["top left", "Top Right", "bottom-left", "bottom_right"], [1, 0, 3, 2]),
        (["ear_l1", "ear_r1"], [1, 0]),
        (["head", "tail"], None),
        (["leftover", "rightful"], None),
        (["left_eye", "right_eye", "left_ear"], None),
        (["0", "1"], None),
    ],
)
def test_names_say_which_points_a_mirror_swaps(names, mirror):
    assert Skeleton(names).mirror() == mirror


def test_a_mirror_swaps_the_pairs_and_a_half_turn_does_not():
    points = Keypoints(torch.tensor([[[10.0, 5, 2], [30, 5, 1]]]), Skeleton(["left", "right"]))
    assert points.transformed(MIRROR, (100, 50)).values.tolist() == [[[70, 5, 1], [90, 5, 2]]]
    turn = torch.tensor([[-1.0, 0, 100], [0, -1, 50], [0, 0, 1]]).double()
    assert points.transformed(turn, (100, 50)).values.tolist() == [[[90, 45, 2], [70, 45, 1]]]


def test_a_point_that_leaves_the_image_is_no_longer_labelled():
    points = Keypoints(torch.tensor([[[10.0, 5, 2], [30, 5, 2]]]))
    assert points.transformed(torch.eye(3).double(), (20, 20)).values[0, :, 2].tolist() == [2, 0]


def test_splits_with_other_points_join_by_name():
    first, second = (Keypoints.from_json([own]) for own in ({"b": (1, 1, 2), "a": (2, 2, 2)}, {"c": (3, 3, 2)}))
    joined = Keypoints.cat([first, second, Keypoints.from_json([None])])
    assert list(joined.skeleton.names) == ["a", "b", "c"]
    assert joined.values[:2, :, 0].tolist() == [[2, 1, 0], [0, 0, 3]]
    assert joined.labelled.tolist() == [True, True, False]


def test_labels_of_other_points_are_refused_for_a_model():
    about = Keypoints.from_json([{"head": (1, 1, 2), "tail": (2, 2, 2)}]).about()
    turned = Keypoints(torch.tensor([[[5.0, 5, 2], [6, 6, 2]]]), Skeleton(["tail", "head"]))
    assert turned.arranged(about).values[0, :, 0].tolist() == [6, 5]
    with pytest.raises(ValueError, match="its 3 keypoints"):
        Keypoints(torch.ones(1, 3, 3)).arranged(about)


def test_an_object_in_pieces_takes_each_point_from_the_surer_view():
    views = Keypoints(torch.tensor([[[1.0, 1, 0.9], [2, 2, 0.1]], [[3, 3, 0.2], [4, 4, 0.8]]]))
    assert views.merged([torch.arange(2).numpy()]).values[0, :, 0].tolist() == [1, 4]
