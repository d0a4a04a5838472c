"""What the ray caster refuses to draw. It is checked before every picture, since a task may change its model."""

import numpy as np

from pixelfleet.actors.raycast.jit import kernel
from pixelfleet.actors.raycast.mipmaps import NO_SKY, Textures
from pixelfleet.actors.raycast.scene import BOX, CAPSULE, DIRECTIONAL, PLANE, SPHERE, SPOT, Scene
from pixelfleet.actors.raycast.tiles import SAMPLES

_FEWEST_SLICES = 24


@kernel
def first_obstacle(scene: Scene, textures: Textures) -> str:
    """Names something in the scene that cannot be drawn; empty if there is nothing."""
    for geom in scene.geoms:
        if geom.type != PLANE and not SPHERE <= geom.type <= BOX:
            return "a shape that is not a primitive (a mesh, skin, height field or flex)"
        if geom.type == PLANE and min(geom.size[0], geom.size[1]) <= 0:
            return "an infinite plane"
        if geom.type == BOX and geom.reflectance > 0:
            return "a reflective box"
        if geom.texid >= 0:
            texture = textures.table[geom.texid]
            if not texture.levels:
                return "a texture that is sRGB, has an alpha channel or is too large"
            if geom.type == CAPSULE or texture.is_cube == (geom.type == PLANE):
                return "a textured capsule, a flat texture on a solid or a cube texture on a plane"
    if textures.sky != NO_SKY and not textures.table[textures.sky].levels:
        return "a sky that is sRGB, has an alpha channel or is too large"
    if not len(scene.lights):
        return "a scene without lights"
    for light in scene.lights:
        if light.type != DIRECTIONAL and (light.type != SPOT or light.cutoff > 90):
            return "a light that is neither directional nor a spot"
    eye = scene.eyes[0]
    if eye.orthographic or eye.projection or np.any(eye.distortion):
        return "a camera that is not a plain perspective one"
    quality = scene.quality[0]
    if quality.samples != SAMPLES:
        return "multisampling with other than 4 samples"
    if quality.slices < _FEWEST_SLICES or quality.stacks < _FEWEST_SLICES // 2:
        return "meshes with too few slices or stacks to look round"
    return ""
