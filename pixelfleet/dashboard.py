"""`pixelfleet dashboard`: a saved W&B workspace. docs/metrics.md explains each metric."""

import os

import wandb_workspaces.reports.v2 as reports
import wandb_workspaces.workspaces as workspaces

from pixelfleet.common.errors import RunError, UsageError
from pixelfleet.monitoring import wandb_mirror
from pixelfleet.monitoring.metrics import STAGES

_SECTIONS = {
    "Learner throughput": {
        "Updates per second": ["speed/updates_per_second"],
        "Samples per second": ["speed/samples_per_second"],
        "Frames per second": ["speed/frames_per_second"],
        "The learner's time by stage": [*STAGES],
        "Share of the time spent waiting": ["waiting/learner", "waiting/actors"],
        "GPU use (CPU use without one)": ["device/utilization"],
        "Memory, MB": ["device/memory_mb", "memory/learner_mb"],
    },
    "Learning curves": {
        "Evaluation return": ["eval/return"],
        "Training return": ["train/return"],
        "Critic loss": ["train/critic_loss"],
        "Actor loss": ["train/actor_loss"],
        "Entropy": ["train/entropy"],
        "Temperature": ["train/temperature"],
    },
    "Q-values and trimming": {
        "Critic 1": ["q/critic1"],
        "Critic 2": ["q/critic2"],
        "Percentiles of the smaller Q-value": ["q/percentile_5", "q/percentile_50", "q/percentile_95"],
        "Mean Q-values and target": ["q/critic1_mean", "q/critic2_mean", "train/target"],
        "Samples between these are augmented": ["q/trim_low", "q/trim_high"],
    },
    "Actors and replay": {
        "Steps per second of a working actor": ["actors/steps_per_second"],
        "Machines and restarts": ["actors/machines", "actors/restarts"],
        "Policy lag, updates": ["policy_lag/updates"],
        "Steps in replay": ["replay/steps"],
        "KB per image on the wire": ["replay/kb_per_image"],
        "Physics errors": ["train/physics_errors", "eval/physics_errors"],
    },
}
_GROUPED = "Learning curves"


def workspace(entity: str, project: str) -> workspaces.Workspace:
    sections = [
        workspaces.Section(
            name=name,
            panels=[_plot(title, metrics, name == _GROUPED) for title, metrics in plots.items()],
            is_open=True,
        )
        for name, plots in _SECTIONS.items()
    ]
    videos = reports.MediaBrowser(title="The first episode of each evaluation", media_keys=["eval/video"])
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="pixelfleet",
        sections=[*sections, workspaces.Section(name="Evaluation videos", panels=[videos], is_open=True)],
        settings=workspaces.WorkspaceSettings(x_axis="frames", max_runs=50),
    )


def _plot(title: str, metrics: list[str], grouped: bool) -> reports.LinePlot:
    plot = reports.LinePlot(title=title, x="frames", y=[*metrics])
    if grouped:
        # By panel, since a histogram cannot be shown for a group.
        plot.aggregate, plot.groupby = True, "variant"
        plot.groupby_aggfunc, plot.groupby_rangefunc = "mean", "minmax"
    return plot


def create(entity: str | None = None, project: str | None = None) -> str:
    """Gives the workspace's address."""
    wandb = wandb_mirror.import_wandb()
    try:
        if not wandb.login(prompt=False, verify=False):
            raise UsageError("the dashboard is saved in your W&B account; run `wandb login`, or set WANDB_API_KEY")
        entity = entity or os.environ.get("WANDB_ENTITY") or wandb.Api().default_entity
        return workspace(entity, project or wandb_mirror.project()).save().url
    except UsageError:
        raise
    except Exception as error:
        raise RunError(f"W&B did not save the dashboard: {error}") from None
