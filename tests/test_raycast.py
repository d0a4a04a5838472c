import os
import shutil
import subprocess
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest
from dm_control.mujoco import Physics

from pixelfleet import Renderer, UsageError
from pixelfleet.actors import raycast, suite
from pixelfleet.actors.raycast import RayCaster, UnsupportedSceneError, why_unsupported
from pixelfleet.actors.raycast.scene import LIGHT, _in_place
from pixelfleet.bench.render import body_pixels, errors, random_states, run
from pixelfleet.common.tasks import DRQ_TASKS, default_camera

ONE_OF_EACH_OTHER_DOMAIN = [
    "acrobot_swingup",
    "fish_swim",
    "hopper_hop",
    "humanoid_run",
    "humanoid_CMU_run",
    "manipulator_insert_peg",
    "pendulum_swingup",
    "point_mass_easy",
    "quadruped_fetch",
    "stacker_stack_4",
    "swimmer_swimmer15",
]

SOLIDS = """
    <geom type="sphere" size=".3" pos="-.8 0 .5" rgba=".9 .2 .2 1"/>
    <geom type="capsule" size=".15 .3" pos="0 0 .6" euler="40 50 0" rgba=".2 .9 .2 1"/>
    <geom type="cylinder" size=".25 .2" pos=".8 0 .5" euler="60 20 0" rgba=".9 .9 .2 1"/>
    <geom type="ellipsoid" size=".4 .15 .25" pos="-.4 -.7 .1" euler="0 20 30" rgba=".2 .9 .9 1"/>
    <geom type="box" size=".3 .2 .15" pos=".5 -.7 .3" euler="10 20 30" rgba=".9 .2 .9 1"/>
"""
FLOOR = '<geom type="plane" size="2 2 .25" material="floor"/>'
CAMERA = '<camera pos="0 -3 2" xyaxes="1 0 0 0 .5 1"/>'
SPOT = '<light pos="1 -1 4" dir="-.2 .2 -1"/>'


def scene(extra="", *, camera=CAMERA, light=SPOT, floor=FLOOR, solids=SOLIDS, settings=""):
    return f"""
    <mujoco>
      <visual><quality shadowsize="1024"/></visual>
      <asset>
        <texture type="skybox" builtin="gradient" rgb1=".4 .6 .8" rgb2=".2 0 0" width="32" height="32"/>
        <texture name="flat" type="2d" builtin="checker" rgb1=".1 .2 .3" rgb2=".7 .6 .5" width="50" height="30"/>
        <texture name="cube" type="cube" builtin="checker" rgb1=".1 .1 .1" rgb2="1 1 1" width="32" height="32"/>
        <material name="floor" texture="flat" texrepeat="3 2" reflectance=".4"/>
        <material name="cube" texture="cube"/>
        <material name="glowing" emission=".7" specular="1" shininess=".1"/>
        <material name="shiny" reflectance=".5"/>
        <mesh name="tetrahedron" vertex="0 0 0  1 0 0  0 1 0  0 0 1"/>
      </asset>
      {settings}
      <worldbody>{camera}{light}{floor}{solids}{extra}</worldbody>
    </mujoco>"""


DRAWN = {
    "every primitive": scene(),
    "overlapping transparent shapes": scene("""
        <site type="box" size=".6 .1 .5" pos="0 -1 .8" rgba="1 0 0 .3"/>
        <geom type="sphere" size=".5" pos=".3 -.6 .9" rgba="0 0 1 .6"/>"""),
    "shapes inside a transparent one": scene('<site type="box" size="1.5 1.2 1.2" rgba="1 1 1 .1"/>'),
    "cube textures": scene("""
        <geom type="sphere" size=".4" pos="-.5 -1 1" euler="20 30 0" material="cube"/>
        <geom type="box" size=".3 .2 .3" pos=".5 -1 1" euler="20 30 0" material="cube"/>"""),
    "a glowing material": scene('<geom size=".6" pos="0 -1 1" rgba=".6 .3 .1 1" material="glowing"/>'),
    "several coloured lights": scene(
        light="""
        <light directional="true" pos="-3 1 4" dir="1 -.4 -1" diffuse=".5 .1 .1" ambient=".1 .1 0"/>
        <light pos="-3 -1 3" dir="1 .3 -1" diffuse=".1 .2 .9" cutoff="25" exponent="2.5" attenuation=".5 .1 .1"/>
        <light pos="2 0 2" dir="-1 0 -1" diffuse=".1 .6 .1" castshadow="false"/>"""
    ),
    "a floor seen from below": scene(camera='<camera pos="0 -3 -1" xyaxes="1 0 0 0 -.4 1"/>'),
    "a floor that reaches the sky": scene(
        camera='<camera pos="0 -3 .5" xyaxes="1 0 .1 0 0 1" fovy="80"/>', floor=FLOOR.replace("2 2 .25", "900 900 1")
    ),
    "a camera inside a shape": scene('<geom size=".5" pos="0 -3 2"/>'),
    "an off-centre lens": scene(
        camera=CAMERA.replace("/>", ' resolution="9 9" sensorsize="1 1" focal="1 1.3" principal=".1 .2"/>')
    ),
    "coarse meshes": scene(settings='<visual><quality numslices="24" numstacks="12" numquads="3"/></visual>'),
}

REFUSED = {
    "not a primitive": scene('<geom type="mesh" mesh="tetrahedron"/>'),
    "infinite plane": scene(floor='<geom type="plane" size="0 0 1"/>'),
    "reflective box": scene('<geom type="box" size="1 1 .1" material="shiny"/>'),
    "textured capsule": scene('<geom type="capsule" size=".1 .1" material="cube"/>'),
    "flat texture on a solid": scene('<geom size=".1" material="floor"/>'),
    "sRGB": scene().replace('name="flat"', 'name="flat" colorspace="sRGB"'),
    "neither directional nor a spot": scene(light='<light type="point"/>'),
    "without lights": scene(light="", settings='<visual><headlight active="0"/></visual>'),
    "perspective": scene(camera='<camera projection="orthographic"/>'),
    "4 samples": scene(settings='<visual><quality offsamples="0"/></visual>'),
    "too few slices": scene(settings='<visual><quality numslices="8"/></visual>'),
}


def assert_looks_like_mujoco(physics, size=84, camera=0):
    """The limits are tighter than those that the manual promises, so that a lost feature shows."""
    reference = physics.render(size, size, camera_id=camera)
    found = errors(RayCaster(physics, size, camera).render(), reference, body_pixels(physics, size, camera))
    assert found.mean_error < 1
    assert found.far_off_percent < 0.6
    assert found.body_error < 5


@pytest.mark.parametrize("task", [*DRQ_TASKS, *ONE_OF_EACH_OTHER_DOMAIN])
def test_suite_tasks_look_as_mujoco_draws_them(task):
    env = suite.load(task)
    for _ in random_states(env, 2):
        assert_looks_like_mujoco(env.physics, camera=default_camera(task))


@pytest.mark.parametrize(("size", "camera"), [(48, 0), (100, 1), (108, 0), (61, -1)])
def test_any_size_and_camera_look_as_mujoco_draws_them(size, camera):
    env = suite.load("walker_walk")
    env.reset()
    assert_looks_like_mujoco(env.physics, size, camera)


@pytest.mark.parametrize("feature", DRAWN)
def test_features_beyond_the_suite_look_as_mujoco_draws_them(feature):
    assert_looks_like_mujoco(Physics.from_xml_string(DRAWN[feature]))


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_drawn_is_named_and_never_drawn(reason):
    physics = Physics.from_xml_string(REFUSED[reason])
    assert reason in why_unsupported(physics, 0)
    with pytest.raises(UnsupportedSceneError, match=reason):
        RayCaster(physics, 84, 0).render()


def test_a_mesh_that_turns_up_later_raises():
    physics = Physics.from_xml_string(scene('<geom type="mesh" mesh="tetrahedron" group="4"/>'))
    assert why_unsupported(physics, 0) is None
    caster = RayCaster(physics, 84, 0)
    caster.render()
    physics.model.geom_group[-1] = 0
    with pytest.raises(UnsupportedSceneError):
        caster.render()


def test_the_renderer_hands_such_a_scene_to_mujoco_unless_told_not_to():
    physics = Physics.from_xml_string(scene('<geom type="mesh" mesh="tetrahedron" group="4"/>'))
    free, bound = Renderer(physics), Renderer(physics, backend="raycast")
    np.testing.assert_array_equal(free.render(), RayCaster(physics, 84, 0).render())

    physics.model.geom_group[-1] = 0

    np.testing.assert_array_equal(free.render(), physics.render(84, 84, 0))
    assert (free.backend, Renderer(physics).backend) == ("mujoco", "mujoco")
    with pytest.raises(UsageError, match="mesh"):
        bound.render()


def test_a_change_in_mujocos_structs_is_noticed():
    lights = mujoco.MjvScene(mujoco.MjModel.from_xml_string("<mujoco/>"), 2).lights
    swap = {"cutoff": "exponent", "exponent": "cutoff"}
    reordered = np.dtype([(swap.get(name, name), LIGHT[name]) for name in LIGHT.names], align=True)
    with pytest.raises(UnsupportedSceneError, match="layout"):
        _in_place(lights, reordered)


@pytest.mark.parametrize("task", [*DRQ_TASKS, "manipulator_insert_peg", "swimmer_swimmer6"])
def test_earlier_pictures_leave_no_trace_along_a_rollout(task):
    env = suite.load(task)
    caster = RayCaster(env.physics, 84, 0)
    for _ in random_states(env, 12):
        np.testing.assert_array_equal(caster.render(), RayCaster(env.physics, 84, 0).render())


def test_every_change_to_the_model_shows_at_once_and_leaves_no_trace():
    physics = Physics.from_xml_string(DRAWN["overlapping transparent shapes"])
    model, caster = physics.model, RayCaster(physics, 84, 0)
    edits = [
        (model.geom_size, (1, 0), 0.4),
        (model.geom_pos, (1, 2), 2.5),  # out of the picture, though its shadow is not
        (model.geom_pos, (1, 0), 0.5),
        (model.geom_rgba, (2, 0), 1.0),
        (model.geom_rgba, (3, 3), 0.5),
        (model.geom_group, 4, 5),
        (model.site_group, 0, 5),
        (model.site_group, 0, 0),
        (model.light_diffuse, (0, 0), 0.1),
        (model.light_pos, (0, 0), -1.0),
        (model.light_castshadow, 0, False),
        (model.light_castshadow, 0, True),
        (model.light_active, 0, False),
        (model.mat_reflectance, 0, 0.0),
        (model.mat_reflectance, 0, 0.2),
        (model.mat_texrepeat, (0, 0), 1.0),
        (model.geom_group, 0, 5),  # another shape takes the textured floor's place in the list
        (model.geom_group, 0, 0),
        (model.cam_pos, (0, 1), -5.0),
        (model.cam_fovy, 0, 70.0),
        (model.cam_quat, 0, (0.8, 0.6, 0.0, 0.0)),
    ]
    before = caster.render()
    for number, (array, index, value) in enumerate(edits):
        array[index] = value
        physics.forward()
        after = caster.render()
        assert (after != before).any(), number
        assert (after == RayCaster(physics, 84, 0).render()).all(), number
        before = after


def test_a_reloaded_model_is_followed():
    physics = Physics.from_xml_string(scene(solids=""))
    caster = RayCaster(physics, 84, 0)
    caster.render()
    physics.reload_from_xml_string(scene())
    np.testing.assert_array_equal(caster.render(), RayCaster(physics, 84, 0).render())


def test_a_diverged_state_does_not_spoil_later_pictures():
    physics = Physics.from_xml_string(DRAWN["cube textures"])
    caster = RayCaster(physics, 84, 0)
    before = caster.render()
    for array in (physics.data.geom_xpos, physics.data.light_xpos, physics.data.cam_xpos, physics.data.cam_xmat):
        for value in (np.nan, 1e30):
            array[:] = value
            caster.render()
            physics.forward()
            np.testing.assert_array_equal(caster.render(), before)


def test_rendering_leaves_the_physics_alone_and_hands_out_its_own_array():
    drawn, twin = suite.load("ball_in_cup_catch"), suite.load("ball_in_cup_catch")
    caster = RayCaster(drawn.physics, 48, 0)
    for _ in zip(random_states(drawn, 4), random_states(twin, 4), strict=True):
        caster.render()[:] = 0
        image = caster.render()
        assert (image.shape, image.dtype, image.all(axis=-1).any()) == ((48, 48, 3), np.uint8, True)
        np.testing.assert_array_equal(drawn.physics.get_state(), twin.physics.get_state())


@pytest.mark.parametrize(("size", "camera"), [(0, 0), (84, 1), (84, -2)])
def test_a_bad_size_or_camera_is_rejected(size, camera):
    with pytest.raises(ValueError, match=r"pixels wide|no camera"):
        RayCaster(Physics.from_xml_string(scene()), size, camera)


def run_python(code, **environment):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, check=True)


def test_the_same_picture_is_drawn_without_opengl():
    expected = RayCaster(Physics.from_xml_string(scene()), 48, 0).render()
    code = f"""
import sys
from dm_control.mujoco import Physics
from pixelfleet.actors.raycast import RayCaster
sys.stdout.buffer.write(RayCaster(Physics.from_xml_string({scene()!r}), 48, 0).render().tobytes())"""
    assert run_python(code, MUJOCO_GL="off").stdout == expected.tobytes()


def test_an_edit_to_any_file_outdates_cached_kernels(tmp_path):
    shutil.copy(Path(raycast.__file__).with_name("jit.py"), tmp_path)
    (tmp_path / "caller.py").write_text("import jit, callee\n@jit.kernel\ndef outer():\n    return callee.inner()\n")
    for answer in (1, 22):
        (tmp_path / "callee.py").write_text(f"import jit\n@jit.compiled\ndef inner():\n    return {answer}\n")
        assert int(run_python("import caller; print(caller.outer())", PYTHONPATH=str(tmp_path)).stdout) == answer


def test_errors_match_a_worked_example():
    reference = np.full((2, 2, 3), 100, np.uint8)
    image = reference.copy()
    image[0, 0], image[0, 1] = (67, 100, 103), (132, 96, 100)
    bodies = np.array([[True, False], [False, False]])
    assert errors(image, reference, bodies) == (6.0, 25.0, 12.0)


def test_bodies_include_sites_and_exclude_planes_and_sky():
    # The site and the floor both have the index 0.
    bare, with_site = scene(solids=""), scene('<site size=".3" pos="0 0 .5"/>', solids="")
    assert not body_pixels(Physics.from_xml_string(bare), 48, 0).any()
    assert body_pixels(Physics.from_xml_string(with_site), 48, 0)[24, 24]


def test_the_benchmark_gives_figures_or_a_reason_for_each_task():
    drawn, refused = run(["pendulum_swingup", "quadruped_escape"], size=48, images=2)["rows"]
    assert list(drawn) == ["task", "ours_ms", "mujoco_ms", "speedup", "mean_error", "far_off_percent", "body_error"]
    assert 0 < drawn["mean_error"] < 1.5
    assert "height field" in refused["unsupported"]
