import numpy as np
import pytest

from toolbox.visualization.charts import lay_out_charts


def read_off(chart):
    """The first line's points as a reader would take them from the tick labels."""

    def axis(ticks, positions):
        values = [float(label.replace("k", "e3")) for label in ticks.values()]
        return np.polyval(np.polyfit(list(ticks), values, 1), positions)

    x, y = np.array(chart.lines[0].points).T
    return np.stack([axis(chart.x_ticks, x), axis(chart.y_ticks, y)], 1)


def test_curves_are_grouped_and_the_rest_left_out():
    names = "train/loss train/loss_cls train/lr train/grad_norm val/loss val/loss_cls val/mAP val/AP50 val/APs"
    charts = lay_out_charts({name: [(1, 0.5)] for name in names.split()})
    assert {chart.title: [line.name for line in chart.lines] for chart in charts} == {
        "Validation scores": ["mAP", "AP50"],
        "Loss": ["train loss", "val loss"],
        "Loss terms": ["train cls", "val cls"],
        "Learning rate": ["lr"],
    }


@pytest.mark.parametrize(
    "points",
    [
        [(10, 2.5), (700, 1.2), (1500, 0.4)],
        [(50, 1e-6), (45_000, 2.5e-4), (90_000, 2e-4)],
        [(0, -3.0), (3, 1.0)],
        [(1, 0.7)],
        [(0, 0.0)],
    ],
)
def test_points_lie_in_the_plot_where_the_ticks_say(points):
    (chart,) = lay_out_charts({"train/loss": points})
    assert (np.abs(read_off(chart) - points) <= 1e-3 * np.abs(points).max(0) + 1e-12).all()
    assert 0 <= np.min(chart.lines[0].points) <= np.max(chart.lines[0].points) <= 100


def test_values_that_are_missing_or_not_finite_are_dropped():
    (chart,) = lay_out_charts({"train/loss": [(1, np.nan), (2, 1.0), (3, np.inf)], "val/mAP": [(3, None)]})
    assert read_off(chart) == pytest.approx(np.array([[2, 1]]))


def test_a_spike_does_not_flatten_the_curve():
    (chart,) = lay_out_charts({"train/loss": [(i, 1e6 if i == 3 else 1.0) for i in range(50)]})
    assert max(map(float, chart.y_ticks.values())) <= 3


def test_a_long_curve_is_thinned_without_moving():
    (chart,) = lay_out_charts({"train/loss": [(i, 2 - i / 10_000) for i in range(10_000)]})
    x, y = read_off(chart).T
    assert len(x) < 300
    assert y == pytest.approx(2 - x / 10_000, abs=1e-3)
