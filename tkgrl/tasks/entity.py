"""The entity task: who will the subject act towards, or who will act towards the object?"""

from tkgrl.tasks.base import Task


class EntityTask(Task):
    has_multi_step = has_negative_sets = has_baselines = True
