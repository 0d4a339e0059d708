"""The ray tracer's lights, shadows and textures. Every surface is matt. Colours are RGB, with 1 as full brightness."""

import warp as wp

from ocbench_data.sim.geometry import UP
from ocbench_data.view.culling import CELLS, cell_under, first_shape, without_first_shape
from ocbench_data.view.scenery import PosedWorlds, Scenery
from ocbench_data.view.shapes import MISS, intersect_shape

SHADOW_OFFSET = 1e-4
"""A shadow ray starts this far off its surface, so as not to hit it [m]."""
SKY_FACES = 6.0


@wp.func
def _is_in_shadow(posed: PosedWorlds, world: int, point: wp.vec3) -> bool:
    """Return whether any shape is straight above a point."""
    cell = cell_under(point)
    for word in range(posed.cells.shape[2]):
        remaining = posed.cells[world, cell[1] * CELLS + cell[0], word]
        while remaining != wp.uint32(0):
            index = first_shape(word, remaining)
            reaches_higher = posed.shapes[world, index].top > point[2]
            if reaches_higher and intersect_shape(posed.shapes[world, index], point, UP).distance < MISS:
                return True
            remaining = without_first_shape(remaining)
    return False


@wp.func
def light_on(
    scenery: Scenery, posed: PosedWorlds, world: int, point: wp.vec3, normal: wp.vec3, to_headlight: wp.vec3
) -> wp.vec3:
    """Return the light that falls on a surface with this unit normal. `to_headlight` is the camera's backward axis."""
    to_lamp = wp.normalize(scenery.lamp_position - point)
    light = scenery.ambient + scenery.headlight * wp.max(wp.dot(normal, to_headlight), 0.0)
    light += scenery.lamp * (wp.max(wp.dot(normal, to_lamp), 0.0) * wp.max(to_lamp[2], 0.0))
    if normal[2] > 0.0 and not _is_in_shadow(posed, world, point + SHADOW_OFFSET * normal):
        light += scenery.sun * normal[2]
    return light


@wp.func
def _sample_texture(texture: wp.array2d[wp.vec4ub], u: float, v: float) -> wp.vec3:
    """Return the colour at fractions u across and v down a texture, by bilinear interpolation.

    Warp's own texture lookup is slow on a CPU.
    """
    height, width = texture.shape[0], texture.shape[1]
    x = wp.clamp(u * float(width) - 0.5, 0.0, float(width) - 1.001)  # just short of the last texel, which has no next
    y = wp.clamp(v * float(height) - 0.5, 0.0, float(height) - 1.001)
    left, top = int(x), int(y)
    upper = wp.lerp(wp.vec4(texture[top, left]), wp.vec4(texture[top, left + 1]), x - float(left))
    lower = wp.lerp(wp.vec4(texture[top + 1, left]), wp.vec4(texture[top + 1, left + 1]), x - float(left))
    rgba = wp.lerp(upper, lower, y - float(top)) / 255.0
    return wp.vec3(rgba[0], rgba[1], rgba[2])


@wp.func
def table_colour(scenery: Scenery, point: wp.vec3) -> wp.vec3:
    """Return the table's colour at a point, before lighting."""
    u, v = point[0] / scenery.table_size[0], -point[1] / scenery.table_size[1]
    return wp.cw_mul(scenery.table_colour, _sample_texture(scenery.table, (u + 1.0) / 2.0, (v + 1.0) / 2.0))


@wp.func
def sky_colour(scenery: Scenery, world_direction: wp.vec3) -> wp.vec3:
    """Return the sky's colour in a direction. Its cube map is laid out as in OpenGL, whose y points up."""
    direction = wp.vec3(world_direction[0], world_direction[2], -world_direction[1])
    axis = int(wp.argmax(wp.abs(direction)))
    sign = wp.sign(direction[axis])
    across = wp.where(axis == 0, -sign * direction[2], wp.where(axis == 1, direction[0], sign * direction[0]))
    down = wp.where(axis == 1, sign * direction[2], -direction[1])
    u, v = (across / wp.abs(direction[axis]) + 1.0) / 2.0, (down / wp.abs(direction[axis]) + 1.0) / 2.0
    face = float(2 * axis) + wp.where(sign < 0.0, 1.0, 0.0)
    within_face = wp.clamp(v, scenery.sky_margin, 1.0 - scenery.sky_margin)
    return _sample_texture(scenery.sky, u, (face + within_face) / SKY_FACES)
