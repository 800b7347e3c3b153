"""The relation task: what will one entity do to another?"""

from tkgrl.tasks.base import Task


class RelationTask(Task):
    method, ability = "score_relations", "forecast relations"
    ranks_relations = has_multi_step = True
