"""A MuJoCo task that takes seconds to learn, and cannot be done blind: bring a ball to the middle from either side."""

from dm_control import mujoco
from dm_control.rl import control
from dm_control.suite import base

FRAMES = 20
MODEL = """
<mujoco>
  <option timestep="0.05" integrator="implicitfast"/>
  <worldbody>
    <camera pos="0 0 4"/>
    <body><joint name="slide" type="slide" axis="1 0 0"/><geom size="0.3" mass="0.01"/></body>
  </worldbody>
  <actuator><velocity joint="slide" kv="100" ctrlrange="-5 5"/></actuator>
</mujoco>
"""


class Centre(base.Task):
    def initialize_episode(self, physics):
        physics.data.qpos[0] = self.random.choice([-1, 1]) * self.random.uniform(0.8, 1.2)

    def get_observation(self, physics):
        return {}

    def get_reward(self, physics):
        return max(0.0, 1 - abs(physics.data.qpos[0]))


def load():
    return control.Environment(mujoco.Physics.from_xml_string(MODEL), Centre(), time_limit=FRAMES * 0.05)
