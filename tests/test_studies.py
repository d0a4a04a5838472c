import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INLINE_RUN, assert_same_run, flags, is_alive, train, wait_until
from test_wandb import offline_records

from pixelfleet import cli
from pixelfleet.common import presets
from pixelfleet.run_folder import RunFolder
from pixelfleet.studies import copying, definition, grid
from pixelfleet.studies.scheduler import gpu_share, in_line, slots_that_fit

EXAMPLES = Path(__file__).parents[1] / "examples"
SHARED = {name: value for name, value in INLINE_RUN.items() if name not in ("runtime", "trim", "wandb")}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dry_run(capsys, *arguments):
    assert cli.main(["study", *map(str, arguments), "--dry-run"]) == 0
    return capsys.readouterr().out.splitlines()


def test_a_study_survives_a_failure_a_kill_and_a_stop_and_skips_what_is_done(finished, capsys):
    Path("grid.toml").write_text(
        "seeds = [1]\n[settings]\nwandb = offline\ncheckpoint_seconds = 0\n"
        "[variants.diverging]\nlearning_rate = 1e30\n[variants.soft]\ntrim = soft\n"
    )
    study = [sys.executable, "-m", "pixelfleet", "study", "grid.toml", "--run-dir", "grid", *flags(SHARED)]
    soft = RunFolder(Path("grid/cartpole_swingup/soft/seed1"))
    shutil.copytree(finished["run_dir"], soft.path)
    Path("grid/study.json").write_text('{"format": 1}')

    with subprocess.Popen(
        [*study, "--frames", "100M"], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        wait_until(lambda: soft.summary()["frames"] > 4500 and "finite" in Path("grid/study.json").read_text())
        processes = psutil.Process(run.pid).children(recursive=True)
        next(each for each in processes if is_alive(each) and str(soft.path.absolute()) in each.cmdline()).kill()
        wait_until(lambda: len(soft.summary()["launches"]) == 3 and len([*soft.path.glob("wandb/offline-run-*")]) == 2)
        os.killpg(run.pid, signal.SIGINT)
        said = run.communicate(timeout=120)[1]

    assert (run.returncode, soft.summary()["status"]) == (1, "stopped"), said
    assert "soft/seed1 goes on from its checkpoint" in said
    assert "1 of 2 runs failed, first cartpole_swingup/diverging/seed1" in said.splitlines()[-1]
    wait_until(lambda: not any(map(is_alive, processes)))
    shutil.rmtree(min(soft.path.glob("wandb/offline-run-*")))
    assert {record["run_group"] for record in offline_records(soft.path, "run")} == {"grid/cartpole_swingup/soft"}

    frames = soft.summary()["frames"]
    study = [*study[3:], "--frames", str(frames + 300), "--variants", "soft"]
    assert dry_run(capsys, *study[1:])[0].endswith(f"to resume at {frames:,} frames")
    train(soft.path, frames=frames + 300)
    assert_same_run(soft.summary() | {"run_dir": soft.path}, train(Path("alone"), frames=frames + 300))
    assert cli.main(study) == 0
    assert len(soft.summary()["launches"]) == 4
    assert [bool(entry["error"]) for entry in json.loads(Path("grid/study.json").read_text())["runs"]] == [True, False]
    assert cli.main([*study, "--batch-size", "9"]) == 2
    assert "its batch_size is 8, not 9" in capsys.readouterr().err


@pytest.mark.parametrize("preset", [{}, {"preset": "compact"}])
@pytest.mark.parametrize("name", definition.BUILT_IN)
def test_built_in_variants_all_differ_and_default_to_the_preset_in_question(name, preset):
    cells = definition.read(name)[1].cells(preset, (), (), ())

    experiments = {presets.expand(cell.settings | {"task": cell.task}) for cell in cells}

    assert len(experiments) == len(cells) > 3
    assert {experiment.preset for experiment in experiments} == {
        preset.get("preset", {"trimming": "rad", "ingredients": "compact"}.get(name, "drq"))
    }


def test_a_dry_run_lists_the_runs_seed_by_seed_and_writes_nothing(capsys):
    lines = dry_run(capsys, "Trimming", "--preset", "compact", "--variants", "translate", "shift", "--seeds", 7, 8)

    cells = ["cartpole_swingup/translate", "cheetah_run/translate", "cartpole_swingup/shift"]
    ending = ": compact, 100,000 frames, to start"
    assert lines == [f"runs/trimming-compact/{cell}/seed{seed}{ending}" for seed in (7, 8) for cell in cells]
    assert len(dry_run(capsys, EXAMPLES / "study.toml")) == 9
    assert not [*Path().iterdir()]


def test_within_each_seed_the_runs_with_most_updates_start_first():
    tasks = ["cartpole_swingup", "walker_walk", "cheetah_run"]  # With action repeats of 8, 2 and 4.
    runs = grid.resolve(definition.read("planet")[1].cells({"preset": "compact"}, tasks, [2, 1], ()), Path("study"))

    order = [(run.entry.seed, run.entry.task) for run in in_line(runs)]

    assert order == [(seed, task) for seed in (2, 1) for task in ("walker_walk", "cheetah_run", "cartpole_swingup")]


def test_a_file_as_people_save_it_gives_the_same_runs(capsys):
    text = 'tasks = ["Cup-Catch"]\nseeds=[1]\n[settings]\nFrames = 2k\npreset = DrQ\n[variants."내 것"]\n'
    Path("a.toml").write_text(text, "utf-8-sig", newline="\r\n")

    assert dry_run(capsys, "a.toml") == ["runs/a-drq/ball_in_cup_catch/내 것/seed1: drq, 2,000 frames, to start"]


@pytest.mark.parametrize(
    ("text", "arguments", "said"),
    [
        ("", ["triming"], "did you mean 'trimming'"),
        ("", ["trimming", "--augment", "crop"], "the variant translate sets augment"),
        ("", ["trimming", "--variants", "shift-sotf"], "did you mean 'shift-soft'"),
        ("", ["missing.toml"], "cannot read missing.toml"),
        ("", ["a.toml", "--run-dir", "."], "not a study"),
        ("", ["a.toml", "--seeds", "-1"], "seed -1"),
        ("frames = 5", ["a.toml"], "settings go under [settings]"),
        ("seeds = 5", ["a.toml"], "seeds: Input should be a valid list"),
        ("[settings]\nseed = 5", ["a.toml"], "name it in the list `seeds`"),
        ("[variants.a]\n[variants.b]\nbatch = 5", ["a.toml"], "b on cartpole_swingup: unknown setting 'batch'"),
        ("[variants.a]\nagainst = b", ["a.toml"], "unknown variant 'b'"),
        ('[variants."../a"]', ["a.toml"], "names a folder"),
        ("[variants.rate-0.001]", ["a.toml"], 'quote it: [variants."rate-0.001"]'),
    ],
)
def test_a_mistake_gets_one_line_before_any_run_starts(text, arguments, said, capsys):
    Path("a.toml").write_text(text)

    assert cli.main(["study", *arguments]) == 2

    [line] = capsys.readouterr().err.splitlines()
    assert said in line
    assert [*Path().iterdir()] == [Path("a.toml")]


@given(st.floats(0, 100e9), st.floats(8e9, 100e9), st.floats(0.5, 64))
def test_runs_share_a_gpu_only_as_far_as_its_memory_and_the_cores_go(needed, gpu, cores):
    runs = int(1 / gpu_share(needed, gpu, cores))

    assert runs == 1 or (runs * needed < gpu and runs <= cores)
    assert runs > 1 or cores < 2 or 2 * (needed + 2e9) > gpu


@pytest.mark.parametrize(
    ("resources", "slots"),
    [
        ({"num_cpus": 1, "memory": 1e9}, 16),
        ({"num_cpus": 3, "memory": 1e9}, 5),
        ({"num_cpus": 1, "memory": 9e9}, 3),
        ({"num_cpus": 0, "num_gpus": 0.2, "memory": 1e9}, 10),
    ],
)
def test_one_machine_is_asked_for_as_many_slots_as_its_scarcest_resource_allows(resources, slots):
    assert slots_that_fit(resources, {"CPU": 16.0, "GPU": 2.0, "memory": 32e9}) == slots


def test_a_copy_that_is_cut_off_at_any_file_resumes_to_the_same_bits(finished):
    source = Path("source")
    train(source, frames=1500, checkpoint_seconds=0)
    shutil.copytree(source, "early")
    before = copying.listing(source)
    train(source, frames=2400, checkpoint_seconds=0)
    now = copying.listing(source)
    changed = sum(now[name] != before.get(name) for name in now)

    for files in range(0, changed + 1, 3):
        copy, allowed = Path(shutil.copytree("early", f"copy{files}")), iter(range(files))
        with pytest.raises(StopIteration) if files < changed else nullcontext():
            copying.catch_up(
                copy, before, now, lambda name, allowed=allowed: (next(allowed), (source / name).read_bytes())[1]
            )

        assert_same_run(train(copy), finished)
