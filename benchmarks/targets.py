"""A measured figure beside what it should be."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """The `floor` must be met and the `aim` is hoped for. With `lower`, both are upper bounds."""

    floor: float
    aim: float | None = None
    lower: bool = False

    def meets(self, value: float, bound: float | None) -> bool:
        return bound is not None and (value <= bound if self.lower else value >= bound)


class Verdicts:
    """Prints figures, and remembers whether any missed its floor."""

    def __init__(self) -> None:
        self.exit_status = 0

    def report(self, label: str, value: float, target: Target | None) -> None:
        verdict = ""
        if target is not None:
            passed = target.meets(value, target.floor)
            self.exit_status |= not passed
            verdict = f"floor {target.floor:g} {'met' if passed else 'MISSED'}"
            if target.aim is not None:
                verdict += f", aim {target.aim:g} {'met' if target.meets(value, target.aim) else 'missed'}"
        print(f"  {label:<44}{value:>10,.2f}  {verdict}".rstrip(), flush=True)
