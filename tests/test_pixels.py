"""Colour images: what the cameras draw, how images are stored and served, and the videos and plots of a dataset."""

import shutil

import av
import mujoco
import mujoco_warp as mjw
import numpy as np
import pytest
import warp as wp
from helpers import LITE, assert_same_episodes, demonstrate, generate, refusal, run
from PIL import Image

from ocbench_data import BatchedEnv, ChunkDataset, DatasetError, get_task, load_dataset
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.images import add_images
from ocbench_data.store import arrays
from ocbench_data.store.episode_writer import EpisodeWriter
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.schema import IMAGE_KEYS, TaskInfo
from ocbench_data.view.cameras import Cameras
from ocbench_data.view.plots import plot_dataset
from ocbench_data.view.scene import build_visual_model
from ocbench_data.view.video import episode_frames

SMALL = ImageConfig(resolution=32)


@pytest.fixture(scope="module")
def visual(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("visual"), f"visual-{LITE}", episodes=12, val_episodes=1, images=SMALL)


def pixel_of(task, state, camera, point, size=224):
    """Return the row and column at which a pinhole camera sees a point, with the camera posed by MuJoCo itself."""
    model = build_visual_model(get_task(task))
    data = mujoco.MjData(model)
    data.qpos = state["qpos"][0]
    mujoco.mj_forward(model, data)
    x, y, z = data.cam_xmat[camera].reshape(3, 3).T @ (point - data.cam_xpos[camera])
    focal = size / 2 / np.tan(np.radians(model.cam_fovy[camera]) / 2)
    return int(size / 2 + focal * y / z), int(size / 2 - focal * x / z)


def test_a_block_has_its_colour_at_its_projected_pixel_in_each_camera():
    task, red = "visual-block-double-task1", np.array([0.36, 0.15, 0.03])
    state = {
        "qpos": np.r_[-1.57, -1.57, 1.57, -1.57, -1.57, np.zeros(9), 0.6, -0.4, 0.03, 1, 0, 0, 0, red, 1, 0, 0, 0][None]
    }
    for camera, image in enumerate(Cameras(get_task(task)).draw(state)[0]):
        r, g, b = image[pixel_of(task, state, camera, red)].astype(float)
        assert r > 2 * g and r > 1.8 * b


@pytest.mark.parametrize("name", ["chamber-lite-easy-task2", "bowling-task1"])  # between them, every kind of shape
def test_our_tracer_draws_what_mujoco_warps_draws(name):
    task, size = get_task(name), 90  # not a whole number of tiles
    (episode,) = demonstrate(name, 1)
    cameras = Cameras(task, resolution=size, device="cpu")
    plain = {"enable_specular": False, "enable_emission": False, "enable_per_light_ambient": False}
    shadows = {"use_shadows": True, "shadow_light_fraction": 0.0}
    with wp.ScopedDevice("cpu"):
        context = mjw.create_render_context(
            build_visual_model(task), 1, cam_res=(size, size), render_rgb=True, render_skybox=True, **shadows, **plain
        )
        for step in np.linspace(0, len(episode), 10).astype(int):
            (ours,) = cameras.draw({key: rows[step : step + 1] for key, rows in episode.states.items()})
            mjw.refit_bvh(cameras.model, cameras.data, context)
            mjw.render(cameras.model, cameras.data, context)
            theirs = context.rgb_data.numpy().view(np.uint8).reshape(3, size, size, 4)[..., 2::-1]
            assert (np.abs(ours.astype(int) - theirs).max(-1) > 1).sum() <= 5  # a ray that grazes an edge may differ


def test_buttons_show_their_state():
    task = "visual-switch-3x3-task2"
    env = BatchedEnv(task, 1, backend="mujoco")
    state = {name: rows.copy() for name, rows in env.sim.stored_state().items()}
    state["qpos"][0, :6] = (0, -1.57, 1.57, -1.57, -1.57, 0)  # the arm out of the way
    state["button_states"][0, 6:] = (0, 1, 2)
    front = env.set_state(state)[0, 0].numpy().astype(int)
    blue, dark, absent = (front[pixel_of(task, state, 0, np.array([0.525, y, 0.125]))] for y in (-0.1, 0, 0.1))
    assert blue[2] > blue[0] + 60 and dark.max() < 130 and np.ptp(dark) < 10
    assert not np.array_equal(absent, dark) and np.ptp(absent) < 30


def test_locks_and_a_block_in_the_shut_drawer_can_be_seen():
    env = BatchedEnv("visual-chamber-easy-task3", 1, backend="mujoco")
    images = env.reset(1)[0, :2].int()
    state = {name: rows.copy() for name, rows in env.sim.stored_state().items()}
    state["button_states"][0, 0], state["qpos"][0, 16] = 1, -1
    changed = images[(env.set_state(state)[0, :2] != images).any(-1)]
    assert (changed[:, 0] > 2 * changed[:, 1]).sum() > 40  # the red cap and handle
    assert (changed[:, 2] > 1.8 * changed[:, 0]).sum() > 20  # the blue block


def test_stored_and_served_frames_are_drawings_of_the_stored_states(visual):
    demos = load_dataset(visual)
    cameras, chunks = Cameras(get_task(LITE), resolution=32), ChunkDataset(demos, history=2, success=None)
    episodes = list(demos)
    for episode in episodes:
        fresh = cameras.draw({"qpos": np.vstack([episode["qpos"][::3], episode["final.qpos"]])})
        for camera, key in enumerate(IMAGE_KEYS):
            assert np.array_equal(episode[key], fresh[:-1, camera])
            assert np.array_equal(episode[f"final.{key}"], fresh[-1, camera])
    assert len(chunks) > 256  # more than one shard
    for sample in chunks:
        episode, step = episodes[sample["episode_index"]], int(sample["frame_index"])
        assert step % 3 == 0 and sample["action"][0].equal(episode["action"][step])
        assert sample[IMAGE_KEYS[1]].equal(episode[IMAGE_KEYS[1]][[max(step // 3 - 1, 0), step // 3]])


def test_images_added_afterwards_are_the_same(visual, tmp_path):
    generate(tmp_path, episodes=12, val_episodes=1)
    run("ocb-render", tmp_path, "--resolution", 32, "--workers", 2, "--device", "cpu")
    assert Manifest.load(tmp_path).files == Manifest.load(visual).files
    with pytest.raises(DatasetError, match="resolution 32"):
        generate(tmp_path, f"visual-{LITE}", episodes=12, images=ImageConfig(resolution=64))


def test_the_commands_write_videos_of_the_right_length_and_a_page_of_plots(blocks, tmp_path):
    length = load_dataset(blocks).episodes["length"][1]
    run("ocb-view", blocks, "--episode", 1, "--resolution", 48, cwd=tmp_path)
    with av.open(str(tmp_path / f"{LITE}-train-1.mp4")) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(frames) == length + 1 and frames[0].shape == (48 + 60, 3 * 48, 3)
    run("ocb-view", blocks, "--episode", 1, "--resolution", 48, "--speed", 10, "--out", tmp_path / "a.gif")
    assert Image.open(tmp_path / "a.gif").n_frames == -(-length // 10) + 1
    run("ocb-info", blocks, "--plots", cwd=tmp_path)
    assert np.asarray(Image.open(tmp_path / "data-plots.png")).std() > 10
    assert "episodes 0 to 11" in refusal("ocb-view", blocks, "--episode", 12)


def test_the_wrist_camera_sees_past_the_joint_that_it_passes_through():
    qpos = np.r_[-1.70106, -1.7002, 2.00574, -1.88022, -1.5716, -6.28146, np.zeros(8), 0.3, 0.4, 0.03, 1, 0, 0, 0]
    wrist = Cameras(get_task(LITE), resolution=128).draw({"qpos": qpos[None]})[0, 2]
    assert wrist[20:60, 56:72].min() > 100  # the table, lit or in shadow


def test_adding_images_changes_nothing_for_a_program_that_does_not_ask_for_them(blocks, tmp_path):
    root = shutil.copytree(blocks, tmp_path / "data")
    add_images(root, ImageConfig(resolution=16, image_interval=40), workers=1, device="cpu")
    before, after = (next(ChunkDataset(load_dataset(folder)).batches(64)) for folder in (blocks, root))
    assert before.keys() == after.keys() and all(after[key].equal(rows) for key, rows in before.items())
    assert load_dataset(root).digest == load_dataset(blocks).digest
    assert ChunkDataset(load_dataset(root), images=True)[1]["frame_index"] == 40


def test_interrupted_drawing_keeps_its_shards_and_a_visual_dataset_is_never_served_without_images(
    visual, tmp_path, monkeypatch
):
    monkeypatch.setattr(arrays, "frames_per_shard", lambda feature: 50)
    options, write = {"episodes": 12, "val_episodes": 1, "images": SMALL}, arrays.write_image_shard
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(arrays, "write_image_shard", lambda *given: 1 / (given[2] < 3) and write(*given))
        generate(tmp_path, f"visual-{LITE}", **options)
    assert "13 of its episodes have no images" in Manifest.load(tmp_path).unfinished
    with pytest.raises(DatasetError, match="lacks the images"):
        ChunkDataset(load_dataset(tmp_path))
    frames = sum((-(-load_dataset(visual, split).lengths // 3) + 1).sum() for split in ("train", "val"))
    assert add_images(tmp_path, SMALL, workers=1, device="cpu") == 3 * (frames - 150)
    assert_same_episodes(tmp_path, visual)
    served, expected = (next(ChunkDataset(load_dataset(root)).batches(200)) for root in (tmp_path, visual))
    indexed = ChunkDataset(load_dataset(visual))
    assert all(served[key].equal(expected[key]) for key in IMAGE_KEYS)
    row = int(served["episode_index"].argmin())
    assert served[IMAGE_KEYS[0]][row].equal(indexed[int(served["frame_index"][row]) // 3][IMAGE_KEYS[0]])


def test_data_from_another_robot_is_shown_from_its_own_cameras_and_cannot_be_drawn(tmp_path):
    shapes = {"observation.images.top": (6, 20, 40, 3), "observation.images.hand": (6, 10, 10, 3)}
    images = {key: np.full(shape, level, np.uint8) for level, (key, shape) in enumerate(shapes.items(), 100)}
    with EpisodeWriter(tmp_path / "data", TaskInfo("push", "Push it.", fps=10)) as writer:
        writer.add_episode({"action": np.linspace(0, 1, 12, dtype=np.float32).reshape(6, 2), **images})
    demos = load_dataset(tmp_path / "data")
    frames = list(episode_frames(demos, 0, resolution=30))
    assert len(frames) == 6 and sorted(frames[0][0, :, 0].tolist()) == [100] * 60 + [101] * 30
    plot_dataset(demos, tmp_path / "plots.png")
    assert np.asarray(Image.open(tmp_path / "plots.png")).std() > 10
    with pytest.raises(DatasetError, match="no states of our simulator"):
        add_images(tmp_path / "data", SMALL)
