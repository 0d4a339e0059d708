from .heads import register_head as register_head
from .models.policy import Policy as Policy
from .rollout.agent import Agent as Agent
from .rollout.evaluation import evaluate as evaluate
from .training.checkpoint import load_policy as load_policy
