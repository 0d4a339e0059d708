"""The kernels of the sensors other than colour: depth, segmentation and the cameras' matrices.

`ocbench_data.view.sensors` defines what each holds. They trace the same rays as the colour image, pixel for pixel.
"""

import warp as wp

from ocbench_data.view.scene import SKY_ID, TABLE_ID
from ocbench_data.view.scenery import PosedWorlds, Scenery
from ocbench_data.view.tracer import SKY, TABLE, nearest_hit, pixel_ray

wp.set_module_options({"enable_backward": False})

DEPTH_STEP = 2.0**-12
"""Depths are rounded to multiples of this, a quarter of a millimetre [m]. Their low bits are then 0, and compress."""


@wp.kernel
def trace_depth_and_segmentation(
    scenery: Scenery, posed: PosedWorlds, resolution: int, depth: wp.array4d[float], segmentation: wp.array4d[wp.uint8]
) -> None:
    """Write each pixel of two (worlds, cameras, H, W) arrays. Either may be None, and is then skipped."""
    world, camera, y, x = wp.tid()
    hit, seen = nearest_hit(scenery, posed, world, camera, pixel_ray(scenery, posed, world, camera, y, x, resolution))
    if depth.shape[0] > 0:
        rounded = wp.round((scenery.near + hit.distance) / DEPTH_STEP) * DEPTH_STEP
        depth[world, camera, y, x] = wp.where(seen == SKY, 0.0, rounded)
    if segmentation.shape[0] > 0:
        if seen == SKY:
            segmentation[world, camera, y, x] = wp.uint8(SKY_ID)
        elif seen == TABLE:
            segmentation[world, camera, y, x] = wp.uint8(TABLE_ID)
        else:
            segmentation[world, camera, y, x] = wp.uint8(scenery.segmentation_ids[seen])


@wp.kernel
def write_intrinsics(scenery: Scenery, resolution: int, intrinsics: wp.array4d[float]) -> None:
    """Write each camera's matrix into a (worlds, cameras, 3, 3) array, an entry per thread."""
    world, camera, row, column = wp.tid()
    focal_length, middle = 1.0 / scenery.pixel_size[camera], float(resolution - 1) / 2.0
    matrix = wp.mat33(focal_length, 0.0, middle, 0.0, focal_length, middle, 0.0, 0.0, 1.0)
    intrinsics[world, camera, row, column] = matrix[row, column]


@wp.kernel
def write_extrinsics(posed: PosedWorlds, extrinsics: wp.array4d[float]) -> None:
    """Write each camera's matrix into a (worlds, cameras, 4, 4) array, an entry per thread."""
    world, camera, row, column = wp.tid()
    # MuJoCo's camera has y up and looks along -z, so those two axes are reversed.
    rotation = wp.diag(wp.vec3(1.0, -1.0, -1.0)) * wp.transpose(posed.cam_xmat[world, camera])
    translation = -(rotation * posed.cam_xpos[world, camera])
    if row == 3:
        extrinsics[world, camera, row, column] = wp.where(column == 3, 1.0, 0.0)
    elif column == 3:
        extrinsics[world, camera, row, column] = translation[row]
    else:
        extrinsics[world, camera, row, column] = rotation[row, column]
