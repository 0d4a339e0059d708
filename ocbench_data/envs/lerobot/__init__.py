"""A LeRobot plugin that lets `lerobot-eval`, and the evaluation inside `lerobot-train`, run this project's tasks.

Pass `--env.discover_packages_path=ocbench_data.envs.lerobot --env.type=ocbench --env.task=TASK` to either command.
LeRobot then imports every module here: `config.py` declares the `--env.*` flags, and `env.py` builds the environments.
"""
