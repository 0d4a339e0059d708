"""Names that have moved to `spec.py`."""

from ocbench_data.demos.spec import complete_knobs, demonstrator_spec

strategy_of = demonstrator_spec
__all__ = ["complete_knobs", "strategy_of"]
