import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import curve_of, train

from pixelfleet import cli
from pixelfleet.common.tasks import DRQ_TASKS
from pixelfleet.reports import published, reading, results, statistics, tables
from pixelfleet.reports.results import Point, Result
from pixelfleet.study_folder import Entry, Manifest

# Three tasks, with seven and five seeds.
ONE = np.array(
    [[715, 713, 856, 548, 421, 612, 749], [392, 368, 457, 363, 387, 367, 463], [908, 883, 787, 854, 738, 822, 838]]
)
OTHER = np.array([[715, 756, 482, 469, 701], [377, 415, 387, 400, 421], [832, 733, 820, 786, 832]])


def test_statistics_are_rliables():
    # From rliable 1.2.0's get_interval_estimates. The intervals' ends differ by resampling's luck, or by method.
    for estimate, (value, low, high), luck in [
        (statistics.estimate(statistics.mean, [*ONE]), (630.52380952, 593.1, 666.6), 1.5),
        (statistics.estimate(statistics.interquartile_mean, [*ONE]), (638.63636364, 575.2, 698.6), 2.5),
        (statistics.improvement([*ONE], [*OTHER]), (0.56190476, 0.371, 0.743), 0.01),
    ]:
        assert estimate.value == pytest.approx(value)
        assert estimate[1:] == pytest.approx((low, high), abs=luck)


def test_a_difference_has_welchs_interval_and_a_ratio_the_f_tests():
    welch = scipy.stats.ttest_ind(ONE[0], OTHER[0], equal_var=False).confidence_interval()

    assert statistics.difference_of_means([ONE[0]], [OTHER[0]])[1:] == pytest.approx(welch)
    # F(4, 4) is 9.605 at 97.5%.
    assert statistics.ratio_of_spreads(2 * OTHER[0], OTHER[0]) == pytest.approx(
        (2, 2 / 9.605**0.5, 2 * 9.605**0.5), rel=1e-3
    )
    assert statistics.estimate(statistics.mean, [ONE[0, :2]]) == (714, None, None)


SEEDS = st.lists(st.integers(0, 5), min_size=1, max_size=6).map(np.array)


@given(SEEDS, SEEDS)
def test_the_probabilities_of_beating_each_other_add_up_to_one(one, other):
    wins, losses = statistics.improvement([one], [other]), statistics.improvement([other], [one])

    assert wins.value + losses.value == pytest.approx(1)
    if wins.low is not None:
        assert wins.low <= wins.value <= wins.high
        assert wins.low + losses.high == pytest.approx(1)


@pytest.mark.parametrize(("tasks", "gap"), [(1, 0), (1, 2), (4, 1)])
def test_a_probabilitys_interval_holds_the_truth_with_three_seeds(tasks, gap):
    truth = scipy.stats.norm.cdf(gap / 2**0.5)
    trials = np.random.default_rng(0).normal(size=(150, 2, tasks, 3))

    estimates = [statistics.improvement([*one + gap], [*other]) for one, other in trials]

    assert np.mean([low <= truth <= high for _, low, high in estimates]) > 0.85


@pytest.mark.parametrize(("mark", "drq", "drqv2"), [(100_000, 702, 334), (500_000, 882, 759)])
def test_the_published_curves_give_the_known_means(mark, drq, drqv2):
    means = [[seeds.mean() for seeds in published.scores(task, mark).values()] for task in DRQ_TASKS]

    assert np.mean(means, 0) == pytest.approx([drq, drqv2], abs=0.6)


def made_up(variant, seed, budget=200, reached=None, task="toy", gain=1, **more):
    frames = range(0, (budget if reached is None else reached) + 1, 100)
    return Result(
        **{"task": task, "variant": variant, "seed": seed, "budget": budget, "frames": frames[-1]} | more,
        status="finished" if reached is None else "stopped",
        settings={"eval_every": 100},
        curve=[Point(point, point / 10, gain * point + seed) for point in frames],
    )


def test_unequal_budgets_meet_only_at_a_mark_that_both_were_scored_at():
    runs = [made_up("short", 1), made_up("long", 1, 400, gain=0.9), made_up("long", 2, 400, reached=300, gain=0.9)]

    scores, comparisons = tables.tabulate(tables.arrange(runs))

    assert [(score.mark, score.variant, score.by_seed, score.seeds_asked) for score in scores] == [
        (200, "short", {1: 201}, 1),
        (200, "long", {1: 181, 2: 182}, 2),
        (400, "long", {1: 361}, 2),
    ]
    assert [(pair.mark, pair.variant, pair.probability.value) for pair in comparisons] == [(200, "long", 0)]
    assert made_up("long", 1, 400).point_at(150) is None


def test_the_table_of_all_tasks_leaves_out_a_variant_that_lacks_one():
    runs = [made_up("both", 1), made_up("both", 3), made_up("both", 1, task="other", gain=2), made_up("one", 1)]

    [overall] = [score for score in tables.tabulate(tables.arrange(runs))[0] if score.task == tables.ALL_TASKS]

    assert (overall.variant, overall.mean.value) == ("both", (202 + 401) / 2)


def rows_of(path):
    return [*csv.DictReader(path.read_text().splitlines())]


def test_a_studys_report_has_every_seed_and_can_be_extended_without_the_runs(finished, tmp_path):
    study, out = tmp_path / "my study", tmp_path / "out"
    entries = [Entry(task="cartpole_swingup", variant="soft", against="soft", seed=n, frames=4500) for n in (1, 2, 3)]
    entries[1].error = "=1+1 <b>|$x$"
    Manifest(runs=entries).write(study)
    shutil.copytree(finished["run_dir"], study / entries[0].place)

    assert cli.main(["report", str(study), "--out", str(out)]) == 0

    page = (out / "report.md").read_text()
    assert f"| soft | 1 of 3 | {finished['eval_return']:.0f} |" in page
    assert r"| 2 | failed | 0 of 4,500 | =1+1 \<b\>\|\$x\$ |" in page
    assert "| 3 | not started |" in page
    assert "| DrQ (published) | 10 |" in page
    assert "denisyarats/drq" in page
    assert [row["error"] for row in rows_of(out / "runs.csv")] == ["", "'=1+1 <b>|$x$", ""]
    curve = [(int(row["frames"]), float(row["score"])) for row in rows_of(out / "curves.csv")]
    assert curve == curve_of(finished["run_dir"])
    for name in ("frames", "time", "scores", "q-values"):
        assert f"({name}.png)" in page
        assert len(Image.open(out / f"{name}.png").getcolors(10**6)) > 50
        assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    moment = results.load(out / "results.json")[0].q_values[-1]
    assert moment.edges[0] < moment.augmented[0] < moment.augmented[1] < moment.edges[-1]

    shutil.rmtree(study / entries[0].place)
    later = train(study / entries[2].place, seed=3)
    found, notes = reading.read([out, study])
    assert [result.curve[-1].score for result in found if result.curve] == [
        finished["eval_return"],
        later["eval_return"],
    ]
    assert not notes


def test_loose_runs_are_sorted_by_their_settings_and_a_seed_counts_once(finished, tmp_path):
    train(tmp_path / "a", frames=1500)
    train(tmp_path / "b", frames=1500, seed=2, task="pendulum_swingup")
    train(tmp_path / "c", frames=1500, lag=2)

    found, notes = reading.read([tmp_path, Path(finished["run_dir"])])

    assert [(result.seed, result.frames) for result in found] == [(1, 4500), (2, 1500), (1, 1500)]
    assert found[0].variant == found[1].variant != found[2].variant
    assert "lag=2" in found[2].variant
    assert not notes


def test_a_report_overwrites_no_other_files_and_says_when_budgets_differ(tmp_path, capsys):
    (tmp_path / "results.json").write_text("[1]")
    assert cli.main(["report", str(tmp_path / "none"), "--out", str(tmp_path / "out")]) == 2
    assert cli.main(["report", str(tmp_path), "--out", str(tmp_path)]) == 2
    first, second = capsys.readouterr().err.splitlines()
    assert ("holds no run" in first, "not pixelfleet's" in second) == (True, True)

    (tmp_path / "results.json").write_bytes(results.to_json([made_up("$a_", 1), made_up("_b$\\x$", 1, 400)]))
    assert cli.main(["report", str(tmp_path), "--out", str(tmp_path)]) == 0

    assert "Budgets on toy differ: 200, 400 frames" in (tmp_path / "report.md").read_text()


def test_the_sheet_has_a_column_for_the_plain_view_and_each_augmentation(tmp_path):
    path = tmp_path / "sheet.png"

    assert cli.main(["sheet", "--out", str(path), "--augment", "cutout", "--image-size", "40"]) == 0

    is_black = np.asarray(Image.open(path).convert("L"))[80:] == 0
    plain, cut = np.hsplit(is_black, 2)
    assert plain.mean() < 0.001 < 0.02 < cut.mean()
