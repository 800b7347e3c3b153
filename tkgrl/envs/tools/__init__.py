"""The walk's history as tools for a language model. docs/tools.md describes them."""

from tkgrl.envs.tools.env import Outcome, ToolEnv
from tkgrl.envs.tools.files import write_questions

__all__ = ["Outcome", "ToolEnv", "write_questions"]
