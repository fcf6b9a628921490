"""When an add tunes a store, and what it then says."""

from knnstore import Store, Tuning
from knnstore.errors import Error
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.schema.target import infer_task
from knnstore.values.messages import counted, listed
from knnstore.values.options import Progress

# With fewer, leave-one-out errors are mostly luck.
_LEAST_POINTS = 20
_NAMED_COLUMNS = 5


def tune_if_due(store: Store, wanted: bool | None, progress: Progress) -> list[str]:
    """The notes. The rows are in the store by now, so a failure is one of them."""
    try:
        schema, last = schema_of(store), store.tuning
        info = store.info()
        # Replaced points count, since a store whose rows were all replaced is as new to its tuning as a doubled one.
        written = info["count"] + info["deleted"]
        is_due = written >= 2 * last.points if last else bool(schema and schema.tunes and len(store) >= _LEAST_POINTS)
        if not (is_due if wanted is None else wanted) or not info["targets"]:
            return []
        return tuning_notes(store.tune(infer_task(store)[0], progress=progress))
    except (Error, MemoryError) as error:
        return [f"Not tuned (knnstore tune does that): {str(error) or 'out of memory'}."]


def tuning_notes(tuning: Tuning) -> list[str]:
    """What was chosen and how well it predicts, for people."""
    scores, baseline = tuning.scores, tuning.quality.baseline
    if tuning.task == "classify":
        score = f"accuracy {scores['accuracy']:.1%}, against {baseline['accuracy']:.1%} for the commonest class"
    else:
        score = f"R squared {scores['r2']:.3f}"
    notes = [f"Tuned to {tuning.task} on {counted(tuning.points, 'point')}: leave-one-out {score}."]
    if len(tuning.columns) > 1:
        notes.append(f"The columns that count most: {listed(list(tuning.columns)[:_NAMED_COLUMNS])}.")
    return notes + [
        f"{name!r} alone all but gives the target away. If it is known only afterwards, make the store without it."
        for name in tuning.giveaways[:_NAMED_COLUMNS]
    ]
