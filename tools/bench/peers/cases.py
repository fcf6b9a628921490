"""The rows of the comparison: what is asked, and of whom."""

from dataclasses import dataclass

from tools.bench.peers import SYSTEMS


@dataclass(frozen=True)
class Case:
    k: int
    batch: int | None  # None: all the queries in one call
    goal: float
    systems: tuple[str, ...]  # knnstore first

    @property
    def title(self) -> str:
        size = {None: "one batch", 1: "singly"}.get(self.batch, f"batches of {self.batch}")
        return f"{size}, recall@{self.k} {self.goal}"


def of_kind(kind: str) -> tuple[str, ...]:
    return tuple(name for name, system in SYSTEMS.items() if system.kind == kind)


GOALS = (0.95, 0.99)
EVERYONE = ("knnstore", *of_kind("memory"), *of_kind("persistent"))
AGAINST_FAISS = ("knnstore", "fastscan")
CASES = {
    "batch": [Case(10, None, goal, EVERYONE) for goal in GOALS],
    "single": [Case(10, 1, goal, EVERYONE) for goal in GOALS],
    "k100": [Case(100, None, goal, AGAINST_FAISS) for goal in GOALS],
    "small-batches": [Case(10, batch, goal, AGAINST_FAISS) for batch in (10, 100) for goal in GOALS],
    "hashing": [Case(10, batch, 0.9, ("hyperplane", "annoy", *of_kind("hashing"))) for batch in (None, 1)],
}
