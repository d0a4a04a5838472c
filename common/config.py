"""Every setting, once: these models give the flags, `--help` and `config.toml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from pixelfleet.common import spelling, tasks, user_code
from pixelfleet.common.errors import UsageError, unknown

Precision = Literal["float32", "bfloat16"]
ENCODERS = ("drq", "compact", "nature", "impala", "dreamer")
# With fewer, the outermost bins would reach in among the values that rewards can add up to.
_FEWEST_BINS = 12


class _Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, hide_input_in_errors=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool):
            raise ValueError("no setting takes true or false")
        if kind is int:
            return spelling.count(value)
        return spelling.name(value) if get_origin(kind) is Literal and isinstance(value, str) else value


class Experiment(_Settings):
    """The settings that decide a run's result. The defaults written here are DrQ's; presets change them."""

    task: str = "cartpole_swingup"
    """A task of dm_control, such as cheetah_run or reach_site; gym:ID; or your factory as module:function."""
    preset: Literal["compact", "drq", "rad", "qtrim", "drqv2"] = "drq"
    """The method that gives the other settings their defaults: drq on a GPU, compact on a CPU."""
    seed: int = Field(default=1, ge=0, lt=2**63)
    """Every random draw derives from this."""
    frames: int = Field(default=100_000, ge=1)
    """The budget, in simulator steps."""

    renderer: Literal["auto", "raycast", "mujoco", "own"] = "auto"
    """Who draws the images; auto is the environment's own if it has any, else raycast wherever it can."""
    camera: int | str = 0
    """The number or name of the model's camera, or of the image in an observation that has several."""
    max_episode_frames: int = Field(default=10_000, ge=1, le=1_000_000)
    """An episode that has not ended by then is cut off, as by a time limit."""
    action_repeat: int = Field(default=2, ge=1, le=1000)
    """Frames per step."""
    image_size: int = Field(default=84, ge=8, le=384)
    """The side of the picture that the network sees."""
    stack: int = Field(default=3, ge=1, le=16)
    """Images per observation."""

    actors: int = Field(default=2, ge=1, le=1024)
    """The number of actors."""
    envs_per_actor: int = Field(default=5, ge=1, le=256)
    """Environments that an actor steps with one policy call."""
    chunk_steps: int = Field(default=25, ge=1, le=10_000)
    """Steps per environment and round."""
    lag: int = Field(default=1, ge=0, le=100)
    """How many rounds actors run ahead of the learner."""
    random_steps: int = Field(default=1000, ge=0)
    """Steps of uniform actions before the first update."""
    updates_per_step: float = Field(default=1.0, ge=0, le=1000)
    """The update ratio."""
    replay_steps: int = Field(default=100_000, ge=1)
    """The replay window, rounded up to whole rounds."""

    augment: str = "shift"
    """shift, translate, crop, none, cutout, color_cutout, grayscale, flip, rotate, intensity, random_convolution,
    color_jitter, or your own as module:function. Join several with +."""
    margin: int = Field(default=4, ge=0, le=48)
    """How many pixels a view can move each way; by default the papers' share of the image."""
    target_views: int = Field(default=2, ge=1, le=16)
    """DrQ's K: views of the next observation that the target averages."""
    critic_views: int = Field(default=2, ge=1, le=16)
    """DrQ's M: views of the observation that the critic's loss averages."""

    trim: Literal["off", "soft", "hard"] = "off"
    """Q-value trimming: soft on one update per period, hard on all."""
    trim_low: float = Field(default=0.25, ge=0, lt=1)
    """The share of a batch trimmed for its low Q-values."""
    trim_high: float = Field(default=0.25, ge=0, lt=1)
    """The share of a batch trimmed for its high Q-values."""
    trim_period: int = Field(default=2, ge=1)
    """Soft trimming's period, in updates."""
    trim_phase: int = Field(default=0, ge=0)
    """Soft trimming trims update n, counted from 1, if n modulo the period is this."""
    trimmed: Literal["plain", "drop"] = "plain"
    """Whether trimmed samples stay in the loss unaugmented, or leave it."""
    trim_by: Literal["q", "random"] = "q"
    """Ranking at random is a control for whether Q-values matter."""

    algorithm: Literal["sac", "ddpg"] = "sac"
    """Soft actor-critic, or DrQ-v2's DDPG with scheduled noise."""
    batch_size: int = Field(default=512, ge=1, le=65_536)
    """Samples per update."""
    n_step: int = Field(default=1, ge=1, le=100)
    """Steps of reward in a target."""
    discount: float = Field(default=0.99, ge=0, le=1)
    """The discount per step."""
    reward_scale: float = Field(default=1.0, gt=0)
    """The learner multiplies rewards by this; compact fits it to an environment of your own."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """Adam's rate for the encoder, critics and actor."""
    actor_period: int = Field(default=2, ge=1)
    """The actor moves on update 1, and then once in this many."""
    actor_features: Literal["fresh", "reused"] = "fresh"
    """Whether the actor encodes again after the critic's step, or reuses that step's features."""
    target_period: int = Field(default=2, ge=1)
    """The target moves on update 1, and then once in this many."""
    target_rate: float = Field(default=0.01, gt=0, le=1)
    """How far the target's Q-functions move towards the critic's."""
    encoder_target_rate: float = Field(default=0.01, gt=0, le=1)
    """The same for its convolutions and projection; by default the target rate, except in rad and qtrim."""
    target_convolutions: Literal["own", "shared"] = "own"
    """Whether the target has a slow copy of the convolutions."""
    twin_value: Literal["min", "mean"] = "min"
    """What the target and the actor take of the two critics' Q-values."""
    value_bins: int = Field(default=0, ge=0, le=1024)
    """If not 0, each critic gives a histogram of this many bins. Only for dm_control's tasks."""
    error_scaling: Literal["none", "relative"] = "none"
    """Whether the squared errors of Q-values and of rewards are each divided by their running mean."""
    reward_weight: float = Field(default=0.0, ge=0)
    """The weight of an extra loss: predicting a sample's rewards from the critic's features and the action."""
    past_action_weight: float = Field(default=0.0, ge=0)
    """The same for telling, from those features, which actions were taken between the stack's images."""
    future_weight: float = Field(default=0.0, ge=0)
    """The same for picking out of the batch, given the actions, the features that follow n steps later."""
    initial_temperature: float = Field(default=0.1, gt=0)
    """SAC's first temperature."""
    target_entropy: float = Field(default=-1.0, lt=0.69)
    """The entropy that SAC's temperature aims at, per action dimension; uniform actions have 0.69."""
    temperature_learning_rate: float = Field(default=1e-3, gt=0)
    """Adam's rate for SAC's temperature."""
    temperature_beta1: float = Field(default=0.9, ge=0, lt=1)
    """Adam's first momentum for SAC's temperature."""
    noise_start: float = Field(default=1.0, ge=0)
    """DDPG's first exploration noise."""
    noise_end: float = Field(default=0.1, ge=0)
    """DDPG's last exploration noise."""
    noise_steps: int = Field(default=500_000, ge=1)
    """Steps over which DDPG's noise falls."""
    noise_clip: float = Field(default=0.3, ge=0)
    """The bound on DDPG's noise in updates."""

    encoder: str = "drq"
    """drq, compact, nature, impala, dreamer, or your own as module:Class."""
    conv_strides: tuple[Literal[1, 2, 3], ...] = Field(default=(2, 1, 1, 1), min_length=1)
    """The stride of each 3x3 convolution of the drq and compact encoders."""
    conv_channels: int = Field(default=32, ge=1, le=1024)
    """Channels of each convolution; the other encoders' widths follow in proportion."""
    conv_init: Literal["orthogonal", "delta"] = "orthogonal"
    """Orthogonal or delta-orthogonal first weights."""
    pixel_offset: float = 0.0
    """The encoder reads (pixel - offset) / scale."""
    pixel_scale: float = Field(default=255.0, gt=0)
    """See the pixel offset."""
    motion_gain: float = Field(default=0.0, ge=0)
    """If not 0, the encoder reads each image but the newest as its difference from the next, times this."""
    features: int = Field(default=50, ge=2, le=8192)
    """The width of the projections."""
    projections: Literal["own", "shared"] = "own"
    """Whether the actor, the critic and the target each project the convolutions' output, or share the critic's."""
    feature_activation: Literal["tanh", "none"] = "tanh"
    """What follows a projection's LayerNorm."""
    hidden: int = Field(default=1024, ge=2, le=8192)
    """The width of the MLPs' two layers."""
    hidden_norm: Literal["layer", "none"] = "none"
    """Whether the MLPs use LayerNorm."""

    precision: Precision = "float32"
    """The learner's convolutions and matrix products; bfloat16 where its device has it."""
    acting_precision: Precision = "float32"
    """The same for actors; bfloat16 where this machine's processor has it."""
    threads: int = Field(default=1, ge=1, le=1024)
    """The learner's CPU threads; by default the cores that the actors leave."""
    cuda_kernels: Literal["fastest", "deterministic"] = "fastest"
    """Whether cuDNN may use kernels whose sums differ from run to run."""

    eval_every: int = Field(default=10_000, ge=1)
    """Frames between evaluations."""
    eval_episodes: int = Field(default=10, ge=1, le=1000)
    """Episodes per evaluation."""

    @field_validator("task", "augment", "encoder", mode="before")
    @classmethod
    def _name_or_path(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return user_code.path_of(value) if callable(value) else value
        parts = [part.strip() if user_code.is_path(part) else spelling.name(part) for part in value.split("+")]
        name = "+".join(parts)
        if info.field_name == "encoder" and name not in ENCODERS and not user_code.is_path(name):
            raise unknown("encoder", name, ENCODERS)
        return tasks.canonical(name) if info.field_name == "task" else name

    @field_validator("camera")
    @classmethod
    def _number_or_name(cls, value: int | str) -> int | str:
        return int(value) if str(value).isdecimal() else value

    @property
    def envs(self) -> int:
        return self.actors * self.envs_per_actor

    @property
    def has_bounded_values(self) -> bool:
        return not user_code.is_path(self.task) and self.discount < 1

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if 2 * self.margin >= self.image_size:
            raise ValueError(f"margin {self.margin} must be under half of image_size {self.image_size}")
        if self.trim_low + self.trim_high >= 1:
            raise ValueError("trim_low and trim_high leave no sample to augment; their sum must be under 1")
        if self.trim_phase >= self.trim_period:
            raise ValueError(f"trim_phase must be under trim_period, {self.trim_period}")
        if self.past_action_weight and self.stack == 1:
            raise ValueError("one image shows no past action; with stack 1, past_action_weight must be 0")
        if 0 < self.value_bins < _FEWEST_BINS:
            raise ValueError(f"value_bins must be 0, or {_FEWEST_BINS} or more")
        if self.value_bins and not self.has_bounded_values:
            raise ValueError("value_bins needs a task of dm_control and a discount under 1, which bound the Q-values")
        if self.replay_steps < self.n_step * self.envs:
            raise ValueError(f"replay_steps must hold n_step steps of each environment, {self.n_step * self.envs}")
        return self


class Placement(_Settings):
    """The settings that only say where and how a run is carried out."""

    run_dir: Path | None = None
    """The run folder, by default a new one under runs/. Name one that holds a run to resume it."""
    runtime: Literal["auto", "ray", "inline"] = "auto"
    """Ray actors and Redis, or one process; auto is ray wherever there is a Redis server."""
    device: str = "auto"
    """The learner's device: auto, cpu, cuda or cuda:N."""
    ray_address: str | None = Field(default=None, pattern=r"^(auto|[^/\s]+:\d{1,5})$")
    """A Ray cluster that this machine is a node of, for the actors: auto, or its head as HOST:PORT."""
    redis_url: SecretStr | None = None
    """An existing Redis to use; the variable PIXELFLEET_REDIS_URL keeps its password out of the command."""
    wandb: Literal["auto", "offline", "off"] = "auto"
    """W&B logging; auto is online when logged in, else offline."""
    log_every: int = Field(default=1000, ge=1)
    """Frames between rows of training metrics."""
    checkpoint_seconds: float = Field(default=120, ge=0)
    """Seconds between checkpoints."""
    patience_seconds: float = Field(default=1800, gt=0, le=10**6)
    """How long the learner waits for a chunk or an evaluation before it replaces the part."""


def parse[Settings: _Settings](model: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Validates `values`, and words the first fault as one line."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    if not fault["loc"]:
        raise UsageError(fault["msg"].removeprefix("Value error, "))
    name = str(fault["loc"][0])
    if fault["type"] == "extra_forbidden":
        raise unknown("setting", name, [*Experiment.model_fields, *Placement.model_fields])
    if isinstance(cause := fault.get("ctx", {}).get("error"), UsageError):
        raise cause
    if fault["type"] == "literal_error" and isinstance(values[name], str):
        raise unknown(name, values[name], get_args(model.model_fields[name].annotation))
    shown = name if name == "redis_url" else f"{name} {values[name]!r}"
    raise UsageError(f"{shown}: {fault['msg'].removeprefix('Value error, ')}")
