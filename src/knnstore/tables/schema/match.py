"""Which columns of a later table answer to the columns that a store remembers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import CellReader
from knnstore.tables.readers import Source, open_side_table, open_table
from knnstore.tables.readers.grids import GridTable
from knnstore.tables.readers.joined import JoinedTable
from knnstore.tables.readers.matrices import ArrayTable
from knnstore.tables.schema.columns import Feature, Schema
from knnstore.tables.schema.encoder import VectorEncoder
from knnstore.tables.schema.infer import Choices, one_column
from knnstore.tables.schema.metric_features import BIT_METRICS, metric_features, spells_point, whole_point_feature
from knnstore.tables.schema.profile import Profile
from knnstore.tables.schema.roles import role_of
from knnstore.tables.table import DateOrder, Reading, Table
from knnstore.tables.vector_cells import refuse_cut_vectors, vector_widths
from knnstore.values.column_names import are_positions
from knnstore.values.messages import counted, listed


@dataclass(frozen=True)
class Match:
    """Positions in the table. `metadata` holds (field, kind, position)."""

    encoder: VectorEncoder
    id: int | None
    target: int | None
    metadata: list[tuple[str, str, int]]

    @property
    def positions(self) -> list[int]:
        named = [at for at in (self.id, self.target) if at is not None]
        return sorted({*self.encoder.positions, *named, *(at for _, _, at in self.metadata)})


@contextmanager
def chosen_table(
    source: Source,
    reading: Reading | None,
    schema: Schema | None,
    choices: Choices,
    metric: str | None,
    dim: int | None,
    as_queries: bool = False,
) -> Iterator[Table]:
    """Open a source for a store of this metric and dim, with the columns that the user named or gave apart."""
    expected = choices.names() + (schema.columns if schema and schema.has_header else [])
    with ExitStack() as cleanup:
        table = cleanup.enter_context(open_table(source, reading, expected=expected, as_queries=as_queries))
        if metric in BIT_METRICS and isinstance(table, GridTable) and any(map(spells_point, table.names)):
            table = table.without_header()
        table.dates = reading.dates if reading else None
        if table.dates not in (None, *get_args(DateOrder)):
            raise InputError(f'dates must be "dmy" or "mdy", not {table.dates!r}')
        if schema:
            table.missing, table.dash = [*schema.missing, *table.missing], table.dash or schema.dash
            table.keeps_types = schema.keeps_types
        if isinstance(table, ArrayTable):
            if as_queries and (table.shape == (dim,) or (metric in BIT_METRICS and len(table.shape) == 1)):
                table.take_as_one_row()
            if len(table.shape) == 1 and not as_queries:
                raise InputError(
                    f"{table.label} is 1-D; use reshape(1, -1) for one point, or reshape(-1, 1) for one feature"
                )
            if choices.names():
                table.split()
        if choices.targets_from is not None:
            decimal = reading.decimal if reading else None
            targets = cleanup.enter_context(open_side_table(choices.targets_from, decimal))
            if choices.task == "classify" and not decimal and targets.decimal == ",":
                targets.decimal = None  # as labels, 1,2 and 1,20 show no decimal mark
            table = JoinedTable(table, targets, "target")
        if choices.ids_from is not None:
            table = JoinedTable(table, cleanup.enter_context(open_side_table(choices.ids_from)), "id")
        table.metric, table.dim = metric or table.metric, schema.dim if schema else dim
        yield table


def match_columns(
    table: Table, schema: Schema | None, dim: int | None, choices: Choices, frame_names: list[str] | None = None
) -> Match:
    """Match by name where both have names, else by position. The user's choices come first.

    `frame_names` are the columns of a store that was filled from a DataFrame, and so has no schema.
    """
    dim = schema.dim if schema else dim
    has_names = frame_names and table.has_header and not (are_positions(frame_names) or are_positions(table.names))
    if frame_names and has_names and not (schema or choices.features or vector_widths(table)):
        if missing := [name for name in frame_names if table.find(name) is None]:
            raise _lacking(table, missing)
        choices = replace(choices, features=[table.names[table.find(name) or 0] for name in frame_names])
    if schema and isinstance(table, ArrayTable) and _has_other_columns(table, schema):
        table.split()
    found = _remembered_positions(table, schema) if schema else {}

    def position_of(wanted: Sequence[str | int], option: str, name: str | None, usual: str | None) -> int | None:
        wanted = wanted or ([usual] if usual else [])
        return one_column(table, wanted, option) if wanted else found.get(name)

    id_ = position_of(choices.id, "--id", schema.id if schema else None, table.id_column)
    target = position_of(choices.target, "--target", schema.target if schema else None, table.target_column)
    kinds = schema.metadata if schema else {}
    metadata: dict[int, tuple[str, str]] = {found[name]: (name, kind) for name, kind in kinds.items() if name in found}
    for position in table.select(choices.metadata):
        metadata.setdefault(position, (table.names[position], _kind_from_head(table, position)))
    ignored = set(table.select(choices.ignore))

    if schema and not choices.features and all(feature.name in found for feature in schema.features):
        features = [(feature, found[feature.name]) for feature in schema.features]
    else:
        features = _unnamed_features(table, schema, dim, choices, {id_, target, *metadata, *ignored}, found)
    kept = [(name, kind, at) for at, (name, kind) in metadata.items() if at not in ignored]
    return Match(VectorEncoder(table, features), id_, target, kept)


def _has_other_columns(table: ArrayTable, schema: Schema) -> bool:
    """Whether a matrix may hold more than finished vectors. Under hamming, a narrower one is packed bytes."""
    if table.metric in BIT_METRICS:
        return len(schema.features) > 1 and table.shape[-1] > schema.dim
    return len(schema.columns) > 1 and table.shape[1:] != (schema.dim,)


def _remembered_positions(table: Table, schema: Schema) -> dict[str | None, int]:
    if table.has_header and schema.has_header:
        return {name: at for name in schema.columns if (at := table.find(name)) is not None}
    if table.names == schema.columns:
        return {name: at for at, name in enumerate(table.names)}
    features = {feature.name: feature for feature in schema.features}
    has_vectors = any(feature.kind == "vector" for feature in features.values())
    if table.metric not in BIT_METRICS and bool(vector_widths(table)) != has_vectors:
        return {}
    without_target = [name for name in schema.columns if name != schema.target]
    for layout in (schema.columns, without_target, [name for name in schema.columns if name in features]):
        if len(layout) == len(table.names):
            if table.has_header != schema.has_header and len(layout) > 1:
                table.notes.append(f"Matched the columns by position to {listed(layout)}.")
            return {name: at for at, name in enumerate(layout)}
    return {}


def _unnamed_features(
    table: Table,
    schema: Schema | None,
    dim: int | None,
    choices: Choices,
    taken: set[int | None],
    found: dict[str | None, int],
) -> list[tuple[Feature, int]]:
    """The features where names do not settle them: the chosen columns, finished vectors, or all the numbers."""
    widths, chosen = vector_widths(table), table.select(choices.features)
    remembered = schema.features if schema else []
    is_plain = all(feature.kind == "vector" for feature in remembered)
    others = [at for at in range(len(table.names)) if at not in taken]
    # Remembered columns of 0 and 1 are not matched to others by position.
    rule = metric_features if is_plain or table.metric == "haversine" else whole_point_feature
    if (settled := rule(table, chosen, others)) and dim in (None, sum(each.width for each in settled.values())):
        separator = remembered[0].separator if remembered else None
        return [(replace(feature, separator=separator or feature.separator), at) for at, feature in settled.items()]
    if chosen and not is_plain and len(chosen) == len(remembered):
        by_name = [found.get(feature.name, -1) for feature in remembered]
        return list(zip(remembered, by_name if table.has_header and {*by_name} == {*chosen} else chosen, strict=True))
    if chosen and not is_plain and not widths.keys() & chosen:
        names = listed([feature.name for feature in remembered])
        raise InputError(
            f"--features names {len(chosen)}, but the store has {counted(len(remembered), 'feature')}: {names}"
        )
    vectors = [at for at in widths if at not in taken]
    positions = chosen or [at for at in vectors if widths[at] == dim] or vectors
    if not positions:
        refuse_cut_vectors(table, set(range(len(table.names))) - taken)
    if not positions and schema and not is_plain:
        if table.has_header and schema.has_header:
            raise _lacking(table, [feature.name for feature in remembered if feature.name not in found])
        raise InputError(
            f"{table.label} has {counted(len(table.names), 'column')}, which cannot be matched by position to the "
            f"store's {len(schema.columns)} ({len(remembered)} of them features); see --features and --header"
        )
    if not positions:
        positions = others
        if len(positions) > (dim or 0):
            positions = [at for at in positions if _holds_numbers(table, at)]
    features = [(Feature(table.names[at], "number"), at) for at in positions]
    features = [(replace(f, kind="vector", width=widths[at]) if at in widths else f, at) for f, at in features]
    if (width := sum(feature.width for feature, _ in features)) != dim:
        hint = "; pick the columns with --features" if len(table.names) > 1 else ""
        raise InputError(
            f"{table.label} has {counted(width, 'value')} in a row, but the store's points have {dim}{hint}"
        )
    return features


def _lacking(table: Table, names: list[str]) -> InputError:
    return InputError(
        f"{table.label} lacks {counted(len(names), 'column')} of the store: {listed(names)}; "
        "if they have other names, give those with --features"
    )


def _holds_numbers(table: Table, position: int) -> bool:
    profile = Profile(CellReader.of(table), is_categorical=False)
    profile.include(table, table.head, position)
    return role_of(table, position, profile, is_chosen=False, is_categorical=False) == "number"


def _kind_from_head(table: Table, position: int) -> str:
    reader = CellReader.of(table)
    return "typed" if table.is_text and not np.isinf(reader.numbers(table.head.columns[position])).any() else "text"
