"""Depth, segmentation and the cameras' matrices, and what videos show that observations do not."""

import shutil

import gymnasium
import numpy as np
import pytest
import torch
from helpers import LITE

from ocbench_data import BatchedEnv, ChunkDataset, DatasetError, UsageError, get_task, load_dataset
from ocbench_data.cli import render
from ocbench_data.generate.camera_features import sensor_keys
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.images import add_images
from ocbench_data.view.scene import segmentation_names
from ocbench_data.view.sensors import SENSORS

HOME = (-1.57, -1.57, 1.57, -1.57, -1.57, 0)
HALF_EDGE = 0.03


@pytest.fixture(scope="module")
def env():
    return BatchedEnv("block-double-task1", 2, backend="mujoco")


def place(env, *blocks, joints=HOME):
    """Give every environment the same joint angles, and the same (x, y, z, yaw) for each block."""
    poses = [(x, y, z, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)) for x, y, z, yaw in blocks]
    qpos = np.r_[joints, np.zeros(8), np.ravel(poses)]
    env.set_state({"qpos": np.tile(qpos, (env.num_envs, 1)), "qvel": np.zeros((env.num_envs, 26))})


def world_points(seen, camera, object_id):
    """Return the (N, 3) points of one object, as a camera of the last environment sees them."""
    depth, ids, intrinsics, extrinsics = (seen[sensor][-1, camera].double().numpy() for sensor in SENSORS[1:])
    rows, columns = np.nonzero(ids == object_id)
    in_camera = np.linalg.solve(intrinsics, [columns, rows, np.ones_like(rows)]) * depth[rows, columns]
    return np.linalg.solve(extrinsics, [*in_camera, np.ones_like(rows)])[:3].T


def distances_from_surface(points, x, y, z, yaw):
    """Return how far outside a block's surface each point is. It is negative inside."""
    turn = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
    return np.abs((points - (x, y, z)) @ turn).max(axis=1) - HALF_EDGE


@pytest.mark.parametrize("camera", [0, 1, 2], ids=["front", "side", "wrist"])
def test_depth_puts_a_block_within_2_mm_of_where_the_state_has_it(camera, env):
    rng = np.random.default_rng(camera)
    for _ in range(3):
        block = (*rng.uniform((0.28, -0.02, 0.03), (0.36, 0.04, 0.06)), rng.uniform(0, 6))
        place(env, (0.6, -0.4, 0.03, 0), block, joints=HOME + rng.uniform(-0.05, 0.05, 6))
        seen = env.sense(SENSORS)
        points = world_points(seen, camera, env.segmentation_names.index("block_1"))
        assert len(points) > 50 and np.abs(distances_from_surface(points, *block)).max() < 0.0005
        for shift in 0.002 * np.vstack([np.eye(3), -np.eye(3)]):  # a block 2 mm away would not explain the points
            assert np.abs(distances_from_surface(points + shift, *block)).max() > 0.0005
        assert np.abs(world_points(seen, camera, env.segmentation_names.index("table"))[:, 2]).max() < 0.0005


def test_segmentation_names_what_the_colour_image_shows(env):
    place(env, (0.3, -0.2, 0.03, 0), (0.3, 0.3, 0.03, 0))
    assert env.segmentation_names == ["sky", "table", "arm", "gripper", "block_0", "block_1"]
    seen = {sensor: tensor[0, 0].numpy() for sensor, tensor in env.sense(SENSORS, [1]).items()}
    sky, table, _, gripper, blue, red = (seen["rgb"][seen["segmentation"] == i].mean(axis=0) for i in range(6))
    assert sky.max() < 50 and table.min() > 150 and gripper.max() < 80 and blue[2] > 2 * blue[0] and red[0] > 2 * red[2]
    assert np.array_equal(seen["depth"] == 0, seen["segmentation"] == 0)
    assert np.array_equal(env.sense("depth")["depth"][0, 0], seen["depth"])


def test_bodies_that_cannot_move_keep_ids_of_their_own():
    names = segmentation_names(get_task("switch-3x3-task1"))
    assert sorted(names[4:]) == sorted(f"{part}_{i}" for part in ("housing", "button") for i in range(9))


def test_videos_mark_the_goal_and_observations_do_not(env):
    def colour_at(images, point):
        seen = env.sense(["intrinsics", "extrinsics"])
        column, row, depth = seen["intrinsics"][0, 0] @ (seen["extrinsics"][0, 0] @ torch.tensor([*point, 1]))[:3]
        return images[0, 0, int(row / depth + 0.5), int(column / depth + 0.5)].int()

    blue_goal, red_goal = (0.425, -0.2, 0.03), (0.425, 0.2, 0.03)
    place(env, (0.44, -0.2, 0.03, 0), (0.6, 0.5, 0.03, 0))
    observed, video = env.render(), env.render(for_video=True)
    assert np.ptp(colour_at(observed, red_goal).numpy()) < 15  # the grey table
    red, _, blue = colour_at(video, red_goal)
    assert red > blue + 30
    assert colour_at(video, blue_goal)[0] > colour_at(observed, blue_goal)[0] + 30  # the blue block is there, and pale
    assert colour_at(video, (0.6, 0.5, 0.03)).equal(colour_at(observed, (0.6, 0.5, 0.03)))


def test_the_wrist_view_is_not_saturated_in_videos(env):
    env.reset(0)
    white = [(env.render(for_video=flag)[:, 2] == 255).all(dim=-1).float().mean() for flag in (False, True)]
    assert white[0] > 0.1 and white[1] < 0.005


@pytest.mark.parametrize(("task", "own"), [(LITE, "state"), (f"visual-{LITE}", "rgb")])
def test_gymnasium_observations_become_dictionaries_with_the_sensors(task, own):
    options = {"sensors": SENSORS, "resolution": 16, "backend": "mujoco", "max_episode_steps": 1}
    single = gymnasium.make(f"ocbench/{task}-v0", **options)
    vector = gymnasium.make_vec(f"ocbench/{task}-v0", 2, autoreset_mode="SameStep", **options)
    assert single.reset(seed=1)[0] in single.observation_space and vector.reset(seed=0)[0] in vector.observation_space
    last, final = single.step(np.ones(7))[0], vector.step(np.ones((2, 7)))[4]["final_obs"][1]
    assert set(last) == {own, *SENSORS}
    np.testing.assert_equal(last, final)
    with pytest.raises(UsageError, match="unknown sensor 'lidar'"):
        gymnasium.make(f"ocbench/{task}-v0", sensors=["lidar"])


def test_sensors_added_after_the_images_are_stored_and_served_as_an_environment_gives_them(blocks, tmp_path):
    root = shutil.copytree(blocks, tmp_path / "data")
    add_images(root, ImageConfig(resolution=24, image_interval=30), workers=1, device="cpu")
    with pytest.raises(DatasetError, match="resolution 24"):
        add_images(root, ImageConfig(resolution=32), sensors=["depth"])
    render.main([str(root), "--workers=1", "--device=cpu", "--sensors", "depth", "segmentation", "intrinsics"])
    assert add_images(root, ImageConfig(), sensors=SENSORS) == 0

    demos = load_dataset(root)
    episode = demos[5]
    states = {key: torch.vstack([episode[key][::30], episode[f"final.{key}"]]) for key in ("qpos", "qvel")}
    env = BatchedEnv(LITE, len(states["qpos"]), backend="mujoco", resolution=24)
    env.set_state(states)
    keys = [key for sensor in SENSORS[1:] for key in sensor_keys(sensor)]
    sample = ChunkDataset(demos, episodes=[5], success=None, columns=keys)[1]
    assert sample["frame_index"] == 30
    for sensor, expected in env.sense(SENSORS[1:]).items():
        for camera, key in enumerate(sensor_keys(sensor)):
            assert episode[key].equal(expected[:-1, camera]) and episode[f"final.{key}"].equal(expected[-1, camera])
            assert sample[key].equal(expected[1, camera]) and sample[key].dtype == expected.dtype
    assert demos.features["observation.segmentation.side"].names == env.segmentation_names


def test_the_how_to_page_finds_the_block(examples):
    render.main(["data/block-double-task1", "--workers=1", "--resolution=16", "--sensors", *SENSORS])
    page = examples("how-to/sensors.md")
    x, y, z, w, _, _, k = page.env.get_state()["qpos"][0, 14:21]
    assert np.abs(distances_from_surface(page.points.numpy(), x, y, z, 2 * np.arctan2(k, w))).max() < 0.002
    assert page.observation["depth"].shape == (3, 96, 96) and page.names[-1] == "block_1"
    assert page.batch["observation.depth.wrist"].shape == (32, *page.stored.shape[1:])
