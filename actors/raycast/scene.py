"""What MuJoCo wants drawn, as arrays that compiled code can read."""

import ctypes
from typing import Any, NamedTuple

import mujoco
import numpy as np

type Record = Any  # one element of a structured array; compiled code reads its fields as attributes

PLANE = int(mujoco.mjtGeom.mjGEOM_PLANE)
SPHERE = int(mujoco.mjtGeom.mjGEOM_SPHERE)
CAPSULE = int(mujoco.mjtGeom.mjGEOM_CAPSULE)
ELLIPSOID = int(mujoco.mjtGeom.mjGEOM_ELLIPSOID)
CYLINDER = int(mujoco.mjtGeom.mjGEOM_CYLINDER)
BOX = int(mujoco.mjtGeom.mjGEOM_BOX)
DECORATION = int(mujoco.mjtCatBit.mjCAT_DECOR)
SPOT = int(mujoco.mjtLightType.mjLIGHT_SPOT)
DIRECTIONAL = int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
MAX_LIGHTS = 8  # OpenGL's limit; MuJoCo ignores the rest


def struct(**fields: Any) -> np.dtype:
    """The dtype of a C struct with these fields."""
    return np.dtype(list(fields.items()), align=True)


# The structs of mujoco/mjvisualize.h. Reading them in place costs nothing; reading them through the Python
# bindings would take longer than drawing the picture.
GEOM = struct(
    **dict.fromkeys(["type", "dataid", "objtype", "objid", "category", "matid", "texid"], "i4"),
    **dict.fromkeys(["texuniform", "texcoord", "segid"], "i4"),
    size="3f4",
    pos="3f4",
    mat="9f4",
    rgba="4f4",
    **dict.fromkeys(["emission", "specular", "shininess", "reflectance"], "f4"),
    texrepeat="2f4",
    castshadow="u1",
    label="100u1",
    camdist="f4",
    modelrbound="f4",
    transparent="u1",
)
LIGHT = struct(
    id="i4",
    pos="3f4",
    dir="3f4",
    type="i4",
    texid="i4",
    attenuation="3f4",
    cutoff="f4",
    exponent="f4",
    **dict.fromkeys(["ambient", "diffuse", "specular"], "3f4"),
    headlight="u1",
    castshadow="u1",
    **dict.fromkeys(["bulbradius", "intensity", "range", "softness"], "f4"),
)
CAMERA = struct(
    **dict.fromkeys(["pos", "forward", "up"], "3f4"),
    **{f"frustum_{side}": "f4" for side in ("center", "width", "bottom", "top", "near", "far")},
    orthographic="i4",
    projection="i4",
    distortion=("f4", np.shape(getattr(mujoco.MjvGLCamera(), "distortion", [0]))),
)
QUALITY = struct(
    shadow_extent="f4", shadow_scale="f4", shadow_size="i4", box_quads="i4", slices="i4", stacks="i4", samples="i4"
)


class Scene(NamedTuple):
    geoms: np.ndarray  # sites and tendons too
    lights: np.ndarray
    eyes: np.ndarray  # a stereo pair; the picture is taken from between them
    quality: np.ndarray  # one element


class UnsupportedSceneError(RuntimeError):
    """The ray caster cannot draw this scene as MuJoCo would."""


class SceneReader:
    """Asks MuJoCo for the scene that `physics.render` would draw."""

    def __init__(self, model: mujoco.MjModel, camera: int) -> None:
        if not -1 <= camera < model.ncam:
            raise ValueError(f"There is no camera {camera}: the model has {model.ncam}.")
        self.model = model
        self._camera = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, self._camera)
        if camera >= 0:
            self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera
        self._options = mujoco.MjvOption()
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False  # as dm_control does
        # A slack tendon is drawn as a chain of up to 100 capsules.
        capacity = model.ngeom + model.nsite + model.nskin + model.nflex + 2 * model.nwrap + 100 * model.ntendon
        self._scene = mujoco.MjvScene(model, capacity + 2)
        self._geoms = _in_place(self._scene.geoms, GEOM)
        self._lights = _in_place(self._scene.lights, LIGHT)[:MAX_LIGHTS]
        self._eyes = _in_place(self._scene.camera, CAMERA)
        self._quality = _quality(model)
        self.capacity = len(self._geoms)

    def read(self, data: mujoco.MjData) -> Scene:
        """The arrays are MuJoCo's own: they last until the next call, and no longer than this reader."""
        model, scene = self.model, self._scene
        mujoco.mjv_updateScene(model, data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
        if scene.ngeom == self.capacity:
            raise UnsupportedSceneError("more shapes than the model's geoms, sites and tendons account for")
        return Scene(self._geoms[: scene.ngeom], self._lights[: scene.nlight], self._eyes, self._quality)


def _quality(model: mujoco.MjModel) -> np.ndarray:
    scales, quality = model.vis.map, model.vis.quality
    shadows = model.stat.extent * scales.shadowclip, scales.shadowscale, quality.shadowsize
    return np.array([(*shadows, quality.numquads, quality.numslices, quality.numstacks, quality.offsamples)], QUALITY)


def _in_place(structs: Any, dtype: np.dtype) -> np.ndarray:
    """An array over the memory of consecutive MuJoCo structs, provided that they are laid out as `dtype` says."""
    fields: Any = dtype.fields
    first, second = (item.pos.ctypes.data - fields["pos"][1] for item in structs[:2])
    if second - first == dtype.itemsize:
        memory = (ctypes.c_byte * (len(structs) * dtype.itemsize)).from_address(first)
        array = np.frombuffer(memoryview(memory), dtype)
        if all(_is_same_field(structs[0], array[:1], name) for name in fields if name != "label"):
            return array
    raise UnsupportedSceneError(f"MuJoCo {mujoco.__version__}'s layout of {type(structs[0]).__name__}")


def _is_same_field(item: Any, array: np.ndarray, name: str) -> bool:
    """Whether a value written through the array comes out of MuJoCo's bindings."""
    array.view(np.uint8)[:] = 0
    array[name] = 1
    same = bool(np.all(np.asarray(getattr(item, name, 0)) == 1))
    array[name] = 0
    return same
