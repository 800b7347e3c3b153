"""Keeping what a model encodes for one history view, for as long as its weights stand still."""

from collections.abc import Callable
from typing import Generic, Self, TypeVar

from torch import nn

from tkgrl.data.graph.history import History

_Encoding = TypeVar("_Encoding")


class ViewCache(nn.Module, Generic[_Encoding]):
    """Holds one encoding. As a submodule, it drops that when its model changes mode or loads weights."""

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[History, _Encoding] = {}
        self.register_load_state_dict_post_hook(_forget)

    def train(self, mode: bool = True) -> Self:
        _forget(self)
        return super().train(mode)

    def get(self, history: History, encode: Callable[[History], _Encoding]) -> _Encoding:
        if self.training:
            return encode(history)
        if history not in self._held:
            self._held = {history: encode(history)}
        return self._held[history]


def _forget(cache: ViewCache[_Encoding], *_: object) -> None:
    cache._held = {}
