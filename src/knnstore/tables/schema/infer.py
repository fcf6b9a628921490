"""From the first table added to a store, and the user's choices, to a schema and a scale."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import numpy as np

from knnstore.errors import InputError
from knnstore.predict.tasks import Task
from knnstore.tables.cells import as_list, folded
from knnstore.tables.point_cells import point_block
from knnstore.tables.schema.columns import Feature, Schema
from knnstore.tables.schema.metric_features import BIT_METRICS, metric_features
from knnstore.tables.schema.profile import profile_columns
from knnstore.tables.schema.roles import Role, is_numeric, refuse_units, role_of
from knnstore.tables.table import VECTOR, Table, name_key
from knnstore.tables.vector_cells import refuse_cut_vectors, vector_block, vector_widths
from knnstore.values.field_paths import heads
from knnstore.values.messages import counted, listed, quoted
from knnstore.values.moments import Moments

ColumnKey = str | int
ColumnKeys = ColumnKey | Sequence[ColumnKey] | None
_EXPORTED_COLUMNS = {"id", VECTOR, "target", "metadata", "filled"}

# A column swamps another when its spread is this many times as wide.
_SWAMPING_RATIO = 5
# Wider tables are mostly pixels or embeddings, whose narrowest columns are noise that scaling would blow up.
_MOST_UNLIKE_COLUMNS = 50
_ROLE_NOTES = {
    "number": "Took as measurements (--metadata overrides): {}.",
    "date": "Took as dates or times, by trend, season, weekday and hour (--metadata overrides): {}.",
    "identifier": "Kept as metadata, since they look like IDs or row numbers (--features overrides): {}.",
    "free text": "Kept as metadata, since their values seldom repeat (--categorical overrides): {}.",
    "empty": "Not features, since they are empty: {}.",
}


@dataclass(frozen=True)
class Choices:
    """The roles that the user gave to columns."""

    target: Sequence[ColumnKey] = ()
    id: Sequence[ColumnKey] = ()
    features: Sequence[ColumnKey] = ()
    metadata: Sequence[ColumnKey] = ()
    categorical: Sequence[ColumnKey] = ()
    ignore: Sequence[ColumnKey] = ()
    _: KW_ONLY
    task: Task | None = None
    targets_from: Any = None
    ids_from: Any = None
    tune: bool | None = None
    text: str | None = None

    def names(self) -> list[str]:
        groups = self.target, self.id, self.features, self.metadata, self.categorical, self.ignore
        return [part for group in groups for name in group for part in str(name).split(",")]


def as_columns(columns: ColumnKeys) -> list[ColumnKey]:
    return [] if columns is None else [columns] if isinstance(columns, str | int | np.integer) else list(columns)


def one_column(table: Table, wanted: Sequence[ColumnKey], option: str) -> int | None:
    positions = table.select(wanted)
    if len(positions) > 1:
        raise InputError(f"{option} takes one column, not {len(positions)}")
    return positions[0] if positions else None


class Learner:
    """Reads a table once and decides what each column is. The decisions are added to `table.notes`."""

    def __init__(self, table: Table, choices: Choices, on_rows: Callable[[int], None]) -> None:
        self._table, self._choices, self._on_rows = table, choices, on_rows
        self._widths = vector_widths(table)
        self._chosen = table.select(choices.features)
        self._categorical = set(table.select(choices.categorical))
        kept, ignored = table.select(choices.metadata), set(table.select(choices.ignore))
        self._target = one_column(table, choices.target or self._usual_target(), "--target")
        self._id = one_column(table, choices.id, "--id")
        if self._id is None:
            self._id = self._usual_id({self._target, *self._chosen, *kept, *ignored})
        if self._target in self._chosen:
            raise InputError(f"{table.names[self._target]!r} cannot be both the target and a feature")
        self._text = self._text_column()
        others = [at for at in range(len(table.names)) if at not in {self._target, self._id} and at not in ignored]
        usable = sorted(set(others) - {*kept, self._text})
        self._settled = metric_features(table, self._chosen, usable)
        self._widths |= {at: feature.width for at, feature in self._settled.items() if feature.kind == "vector"}
        candidates = list(dict.fromkeys([*self._settled, *self._chosen])) or self._usual_features(usable)
        if self._settled and not self._chosen and len(usable) > len(candidates):
            names = listed([table.names[at] for at in candidates])
            table.notes.append(f"Took the points from {names} and kept the other columns as metadata.")
        refuse_cut_vectors(table, candidates + ([] if self._target is None else [self._target]))
        if not (kept and self._chosen):
            kept = kept + sorted(set(others) - set(candidates) - set(kept))

        wanted = {*candidates, *(kept if table.is_text else ()), *([] if self._target is None else [self._target])}
        self._profiles = profile_columns(table, sorted(wanted - set(self._widths)), self._categorical, on_rows)
        self._features: dict[int, Feature] = {}
        kept += self._learn_features(candidates) + ([] if self._text is None else [self._text])
        self.schema = Schema(
            features=list(self._features.values()),
            columns=table.names,
            has_header=table.has_header,
            id=None if self._id is None else table.names[self._id],
            target=None if self._target is None else table.names[self._target],
            task=choices.task,
            metadata={
                table.names[at]: "text" if at == self._text else self._metadata_kind(at) for at in sorted(set(kept))
            },
            missing=list(table.missing),
            dash=table.dash,
            marks_filled=True,
            tunes=choices.tune is not False,
        )
        self.target_kind = self._target_kind()

    @property
    def text_field(self) -> str | None:
        """The field for keyword search, as the table spells it."""
        return self._choices.text if self._text is None else self._table.names[self._text]

    def _text_column(self) -> int | None:
        """None also for a field that lies within a column of dicts."""
        table, name = self._table, self._choices.text
        if name is None:
            return None
        if table.find(name) is None and {"metadata", *heads(name)} & set(table.names):
            return None
        return one_column(table, [name], "--text")

    def _usual_target(self) -> list[str]:
        names = self._table.names
        is_exported = VECTOR in names and "target" in names and set(names) <= _EXPORTED_COLUMNS
        name = "target" if is_exported else self._table.target_column
        return [name] if name else []

    def _usual_id(self, taken: set[int | None]) -> int | None:
        table = self._table
        position = table.find(table.id_column or "id")
        if position is None or position in taken:
            return None
        if not table.id_column:
            cells = as_list(table.head.columns[position])
            could_be_ids = all(type(cell) in (int, str, Decimal, UUID) and cell != "" for cell in cells)
            if not could_be_ids or len(set(cells)) < len(cells):
                return None
        table.notes.append(f"Took the IDs from {table.names[position]!r}.")
        return position

    def _usual_features(self, positions: list[int]) -> list[int]:
        """A column of vectors if there is one, else every column."""
        vectors = [at for at in positions if at in self._widths]
        named = [at for at in vectors if name_key(self._table.names[at]) in (VECTOR, "embedding", "embeddings")]
        if len(named or vectors) > 1:
            names = listed([self._table.names[at] for at in vectors])
            raise InputError(f"{self._table.label} has several columns of vectors, {names}; pick with --features")
        if vectors and len(positions) > 1:
            name = self._table.names[(named or vectors)[0]]
            self._table.notes.append(f"Took the vectors from {name!r} and kept the other columns as metadata.")
        return named or vectors or positions

    def _learn_features(self, candidates: list[int]) -> list[int]:
        """Returns the candidates to keep as metadata: all but the numbers."""
        table = self._table
        by_role: dict[Role, list[int]] = defaultdict(list)
        merges = []
        for position in candidates:
            name = table.names[position]
            if position in self._settled:
                self._features[position] = self._settled[position]
                continue
            if position in self._widths:
                self._features[position] = Feature(name, "vector", self._widths[position])
                continue
            profile = self._profiles[position]
            is_categorical = position in self._categorical
            role = self._date_role(position) or role_of(
                table, position, profile, is_chosen=bool(self._chosen), is_categorical=is_categorical
            )
            is_sole_predictor = len(candidates) == 1 and self._target is not None
            if role == "identifier" and is_sole_predictor and profile.numbers.count == profile.rows:
                table.notes.append(f"{name!r} looks like IDs or row numbers, but is the only column to predict from.")
                role = "number"
            by_role[role].append(position)
            if role == "number":
                self._features[position] = Feature(
                    name, "number", fill=float(profile.numbers.mean), bounds=[profile.lowest, profile.highest]
                )
            elif role == "date":
                dates = profile.dates
                width, fill = 2 * len(dates.parts) - ("trend" in dates.parts), float(dates.trends.mean)
                self._features[position] = Feature(name, "date", width, fill, parts=dates.parts, order=dates.order)
            elif role == "category":
                categories, apart = profile.categories or [], profile.apart
                self._features[position] = Feature(name, "category", len(categories), None, categories, apart)
                if merged := profile.merged_spellings():
                    merges.append(f"{quoted(merged[0])} and {quoted(merged[1])} in {name!r}")
                if twins := [category for category in categories if category and folded(category) in apart]:
                    table.notes.append(f"Kept apart in {name!r}, although only their case differs: {listed(twins)}.")
        names = {role: [table.names[at] for at in positions] for role, positions in by_role.items()}
        if not self._features:
            found = "".join(f"; {listed(group)}: {role}" for role, group in names.items())
            raise InputError(f"{table.label} has no column that looks like a feature{found}; name some with --features")
        table.notes += [_ROLE_NOTES[role].format(listed(group)) for role, group in names.items() if role in _ROLE_NOTES]
        if merges:
            table.notes.append(f"Took different spellings for one category, such as {', '.join(merges[:8])}.")
        if encoded := names.get("category"):
            width = sum(self._features[at].width for at in by_role["category"])
            table.notes.append(f"One-hot encoded {counted(len(encoded), 'column')} into {width:,}: {listed(encoded)}.")
        # The degrees, since the vectors hold radians.
        degrees = [at for at in self._settled if table.metric == "haversine" and at not in self._widths]
        return degrees + [at for role, positions in by_role.items() if role != "number" for at in positions]

    def _date_role(self, position: int) -> Role | None:
        """Without a target, nothing could tell how much a date should count, so it must be asked for."""
        dates, name = self._profiles[position].dates, self._table.names[position]
        if position in self._categorical or (self._target is None and not self._chosen):
            return None
        if dates.doubt:
            raise InputError(
                f"{self._table.label}, column {name!r}: {dates.doubt}, or keep the column out with --metadata"
            )
        return "date" if dates.parts else None

    def _metadata_kind(self, position: int) -> Literal["text", "typed"]:
        profile = self._profiles.get(position)
        if profile is None or profile.is_zero_padded:
            return "text"
        return "typed" if profile.is_boolean or (profile.numbers.count and not profile.texts) else "text"

    def _target_kind(self) -> str | None:
        if self._target is None:
            if self._choices.task:
                raise InputError("--task needs --target")
            if not self._widths:
                self._table.notes.append("No --target was named, so the store can search but not predict.")
            return None
        if self._target in self._widths:
            return "vector"
        profile = self._profiles[self._target]
        if profile.is_boolean:
            return "bool"
        first = as_list(self._table.head.columns[self._target][:1])[0]
        # Text that spells fractions, as JSON may quote them, is no label.
        are_fractions = not (profile.texts or profile.is_whole) and self._choices.task != "classify"
        has_types = not self._table.origin(self._target).is_text
        is_stored_as_text = isinstance(first, str) and has_types and self._choices.task != "regress"
        is_stored_as_text &= not (are_fractions and profile.categories is None)
        is_code = profile.is_zero_padded and profile.is_whole and self._choices.task != "regress"
        is_mixed_labels = profile.texts and self._choices.task == "classify"
        if self._choices.task == "regress" and profile.first_text:
            place, cell = profile.first_text
            raise InputError(f"{place}: --task regress needs numbers, not {quoted(cell)}")
        if is_stored_as_text and not (profile.texts or is_code or self._choices.task):
            self._table.notes.append("Took the targets for labels, since they are text (--task regress overrides).")
        if is_stored_as_text or is_code or is_mixed_labels or self._target in self._categorical:
            return "str"
        if not is_numeric(profile, "pass --task classify"):
            if self._choices.task != "classify":
                refuse_units(profile)
            return "str"
        is_exact = max(-profile.lowest, profile.highest) < 2**63
        return "int" if profile.is_whole and is_exact else "float"

    @property
    def dtype(self) -> np.dtype | None:
        """The type that holds every feature as the table has it, unless the metric settles it."""
        if self._table.metric in (*BIT_METRICS, "haversine"):
            return None
        types = [self._feature_dtype(position, feature) for position, feature in self._features.items()]
        return np.result_type(np.float32, *set(types))

    def _feature_dtype(self, position: int, feature: Feature) -> np.dtype:
        if feature.kind == "vector":
            return point_block(self._table, self._table.head, position, feature.width).dtype
        if feature.kind == "date":
            return np.dtype(np.float64)
        return self._profiles[position].dtype if feature.kind == "number" else np.dtype(np.float32)

    def deviations(self, standardize: bool | None, metric: str | None, can_scale: bool) -> np.ndarray | None:
        """What to divide each coordinate by, or None. Left to itself, it scales only columns that need it."""
        is_unscalable = self._settled or metric in BIT_METRICS
        if standardize and is_unscalable:
            raise InputError("--standardize has no meaning for places, bits, sets or sparse vectors")
        if standardize is False or (standardize and not can_scale) or is_unscalable:
            return None
        notes = self._table.notes
        numbers = {at: self._profiles[at] for at, feature in self._features.items() if feature.kind == "number"}
        spreads = {at: float(profile.numbers.deviation(profile.rows)) for at, profile in numbers.items()}
        dated = {at: self._profiles[at] for at, feature in self._features.items() if "trend" in feature.parts}
        spreads |= {at: float(profile.dates.trends.deviation(profile.rows)) for at, profile in dated.items()}
        if standardize is None:
            reason = "a date counts days" if dated else self._need_for_scaling(spreads)
            if reason and (metric in ("cosine", "dot") or not can_scale):
                notes.append(f"The columns are not scaled, although {reason}; see --standardize.")
                return None
            if not reason:
                return None
            notes.append(f"Standardized the number columns, since {reason} (--no-standardize overrides).")
        parts = [
            self._vector_spreads(at, feature.width)
            if feature.kind == "vector" and standardize
            else np.append(spreads.get(at, 1.0), np.ones(feature.width - 1))
            for at, feature in self._features.items()
        ]
        deviations = np.concatenate(parts)
        return np.where(deviations > 0, deviations, 1.0)

    def _need_for_scaling(self, spreads: dict[int, float]) -> str | None:
        varying = sorted(filter(spreads.__getitem__, spreads), key=spreads.__getitem__)
        if not varying:
            self._warn_of_uneven_vectors()
            return None
        widest, narrow = varying[-1], varying[0 if len(spreads) <= _MOST_UNLIKE_COLUMNS else (len(varying) - 1) // 2]
        if spreads[widest] > _SWAMPING_RATIO * spreads[narrow]:
            return f"{self._table.names[widest]!r} would swamp {self._table.names[narrow]!r}"
        return "they stand beside categories or vectors" if len(spreads) < len(self._features) else None

    def _warn_of_uneven_vectors(self) -> None:
        for position, feature in self._features.items():
            if feature.kind == "vector" and len(self._table.head) >= 30:
                moments = Moments()
                moments.include(vector_block(self._table, self._table.head, position, feature.width)[:1000])
                variances = moments.deviation(moments.count) ** 2
                if 0 < variances.sum() - variances.max() < variances.max() / _SWAMPING_RATIO**2:
                    self._table.notes.append(
                        f"Coordinate {variances.argmax() + 1} swamps the rest; --standardize would even them out."
                    )

    def _vector_spreads(self, position: int, width: int) -> np.ndarray:
        moments = Moments()
        for chunk in self._table.chunks([position]):
            block = vector_block(self._table, chunk, position, width)
            moments.include(block[np.isfinite(block).all(axis=1)])
            self._on_rows(len(chunk))
        return np.broadcast_to(moments.deviation(max(moments.count, 1)), width)
