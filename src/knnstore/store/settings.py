"""From the arguments of `open` and the first batch to a store's settings."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from knnstore import index
from knnstore.errors import InputError
from knnstore.storage import Records, Settings
from knnstore.storage.records.rows import chunk_rows
from knnstore.values.arguments import checked_field, checked_integer
from knnstore.values.kinds import Sparse
from knnstore.values.kinds.sparse import SPARSE_METRICS
from knnstore.values.limits import MAX_DIM, MAX_SPARSE_DIM
from knnstore.values.messages import shown
from knnstore.values.metrics import DEFAULT_METRIC, checked_metric
from knnstore.values.moments import Moments
from knnstore.values.options import DTypeName, StoreSettings
from knnstore.values.sequences import in_numpy
from knnstore.values.sparse_matrices import is_sparse
from knnstore.values.table_layout import unscaled_coordinates
from knnstore.values.vectors import checked_rows

DTYPES = get_args(DTypeName)
RECORD_SETTINGS = ("metric", "dim", "dtype", "standardize", "feature_weights")
KEYWORD_SETTINGS = ("text", "language")
DEFAULT_LANGUAGE = "english"
LEAST_ROWS_TO_STANDARDIZE = 10


def requested_settings(given: StoreSettings) -> Settings:
    """The settings that a new store would get."""
    if unknown := given.keys() - StoreSettings.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}; the settings are those of knnstore.open")
    metric, dim, dtype = given.get("metric"), given.get("dim"), given.get("dtype")
    standardize, feature_weights = given.get("standardize"), given.get("feature_weights")
    dim = None if dim is None else checked_integer(dim, "dim", most=MAX_SPARSE_DIM)
    weights = scale = None
    if feature_weights is not None:
        weights = scale = _per_column(feature_weights, "feature_weights", dim)
        dim = len(weights)
        if not weights.any():
            raise InputError("feature_weights are all 0, so every point would be at distance 0")
    if standardize is not None and not isinstance(standardize, bool | np.bool_):
        deviations = _per_column(standardize, "standardize", dim)
        dim, scale, standardize = len(deviations), _scale(weights, deviations), True
    elif standardize:
        scale = None  # until the first batch
    family, tables, bits, seed = index.checked_settings(*map(given.get, ("hash", "tables", "bits", "seed")))
    metric = None if metric is None else checked_metric(metric)
    # Tuning leaves these alone, and could not otherwise tell them from the defaults.
    chosen = {"metric": metric == DEFAULT_METRIC, "standardize": standardize is not None and not standardize}
    settings = Settings(
        metric=metric or DEFAULT_METRIC,
        dim=dim,
        dtype=np.dtype(np.float32) if dtype is None else _checked_dtype(dtype),
        scale=scale,
        hash=family,
        tables=tables,
        bits=bits,
        seed=seed,
        dtype_is_fixed=dtype is not None,
        standardize=bool(standardize),
        feature_weights=weights,
        **keyword_settings(given.get("text"), given.get("language")),
        given=[name for name, is_given in chosen.items() if is_given] or None,
    )
    return consistent(settings)


def consistent(settings: Settings) -> Settings:
    """With what follows from the metric and the dim. Settings that cannot go together are refused."""
    if (settings.dim or 0) > MAX_DIM and settings.kind.name == "dense":
        if obstacle := _dense_only(settings):
            raise InputError(f"dim must be at most {MAX_DIM:,}, since {obstacle} is for dense vectors")
        settings = replace(settings, sparse=True)
    kind, is_place = settings.kind, settings.metric == "haversine"
    noun, dtypes = ("places", ("float64", "float32")) if is_place else (kind.noun, kind.dtypes)
    if (kind.name != "dense" or is_place) and (obstacle := _on_coordinates(settings)):
        raise InputError(f"{obstacle} has no meaning for {noun}")
    if settings.dtype_is_fixed and settings.dtype.name not in dtypes:
        choice = f"as {' or '.join(dtypes)}" if dtypes else "with no dtype"
        raise InputError(f"{noun} are stored {choice}, not as {settings.dtype.name}")
    if (settings.dim or 0) > kind.most_dim:
        raise InputError(f"dim must be at most {kind.most_dim:,} for {noun}, not {settings.dim:,}")
    if is_place and settings.dim not in (None, 2):
        raise InputError(f"haversine takes 2 dimensions, a latitude and a longitude, not {settings.dim}")
    if len(dtypes) == 1:
        settings = replace(settings, dtype=np.dtype(dtypes[0]), dtype_is_fixed=True)
    return replace(settings, dim=2 if is_place else None if kind.name == "sets" else settings.dim)


def _on_coordinates(settings: Settings) -> str | None:
    """A setting that treats the vectors as points of a flat space, column by column."""
    used = {
        "standardize": settings.standardize,
        "feature_weights": settings.feature_weights is not None,
        "hashing by hyperplanes": settings.hash == "hyperplane",
    }
    return next((name for name, is_used in used.items() if is_used), None)


def _dense_only(settings: Settings) -> str | None:
    """A setting that sparse vectors cannot have."""
    if settings.metric not in SPARSE_METRICS:
        return f"the {settings.metric} metric"
    return _on_coordinates(settings) if settings.dtype.name in Sparse.dtypes else f"the dtype {settings.dtype.name}"


def keyword_settings(text: Any, language: Any) -> dict[str, Any]:
    language = index.checked_language(language)
    return {
        "text": None if text is None else checked_field(text, "text"),
        "language": None if language == DEFAULT_LANGUAGE else language,
    }


def check_agreement(stored: Settings, requested: Settings, given: StoreSettings) -> None:
    """Refuse any record or keyword setting in `given` that differs from the store's."""
    names = [name for name in RECORD_SETTINGS + KEYWORD_SETTINGS if given.get(name) is not None]
    if requested.standardize and requested.scale is not None:
        names.append("scale")
    for name in names:
        ours, theirs = getattr(stored, name), getattr(requested, name)
        if name == "dim" and ours is None:
            continue
        if name == "dtype":
            ours, theirs = ours.name if stored.dtype_is_fixed else theirs.name, theirs.name
        if name == "language":
            ours, theirs = ours or DEFAULT_LANGUAGE, theirs or DEFAULT_LANGUAGE
        if not np.array_equal(ours, theirs):
            advice = "; rebuild changes that" if name in KEYWORD_SETTINGS else ""
            ours, theirs = (value.tolist() if isinstance(value, np.ndarray) else value for value in (ours, theirs))
            raise InputError(f"the store has {name}={shown(ours)}, but {shown(theirs)} was asked for{advice}")


def awaiting(settings: Settings, requested: Settings | None, X: Any) -> Settings:
    """Those under which a store with no batch yet reads X: with any dim or dtype that `open` was given since."""
    if requested is not None:
        settings = replace(settings, dim=settings.dim or requested.dim)
        if requested.dtype_is_fixed and not settings.dtype_is_fixed:
            settings = replace(settings, dtype=requested.dtype, dtype_is_fixed=True)
    return as_sparse(settings) if is_sparse(X) else consistent(settings)


def as_sparse(settings: Settings) -> Settings:
    """For sparse vectors, unless a setting needs dense ones."""
    return consistent(replace(settings, sparse=None if _dense_only(settings) else True))


def settled_by_first_batch(settings: Settings, batch: Any) -> Settings:
    dim, dtype = settings.kind.settled_by(batch)
    settings = replace(settings, dim=dim)
    if dtype is not None and not settings.dtype_is_fixed:
        settings = replace(settings, dtype=dtype, dtype_is_fixed=True)
    if not awaits_scale(settings):
        return settings
    size = chunk_rows(8 * batch.shape[1])
    chunks = (settings.kind.stored(batch[start : start + size], start) for start in range(0, len(batch), size))
    return replace(settings, scale=_scale(settings.feature_weights, _deviations(chunks, len(batch), "the first batch")))


def awaits_scale(settings: Settings) -> bool:
    return settings.standardize and settings.scale is None


def restandardized(records: Records, standardize: Any, attributes: dict[str, Any]) -> Settings:
    """The settings with the scale worked out afresh from the live rows, as given, or without standardizing."""
    settings, weights = records.settings, records.settings.feature_weights
    if standardize is not False:
        consistent(replace(settings, standardize=True))
    elif settings.kind.name != "dense":
        return settings
    chunks = list(records.chunks(records.live_rows()))
    if not isinstance(standardize, bool | np.bool_):
        deviations = _per_column(standardize, "standardize", settings.dim)
        settings = replace(settings, standardize=True, scale=_scale(weights, deviations))
    elif standardize:
        deviations = _deviations((records.vectors_in_order[rows] for rows in chunks), records.live, "the store")
        # Scaling these would let a rare category outweigh everything else.
        deviations[unscaled_coordinates(attributes)] = 1
        settings = replace(settings, standardize=True, scale=_scale(weights, deviations))
    else:
        settings = replace(settings, standardize=False, scale=weights)
    given = [name for name in settings.given or () if name != "standardize"]
    settings = replace(settings, given=(given or None) if settings.standardize else [*given, "standardize"])
    for rows in chunks:
        checked_rows(records.vectors_in_order[rows], settings.dtype, settings.metric, settings.scale, rows[0])
    return settings


def _deviations(chunks: Iterable[np.ndarray], count: int, source: str) -> np.ndarray:
    if count < LEAST_ROWS_TO_STANDARDIZE:
        raise InputError(
            f"standardize=True needs at least {LEAST_ROWS_TO_STANDARDIZE} rows to tell each column's spread, "
            f"but {source} has {count}; give more rows, or the standard deviations as standardize=[...]"
        )
    moments = Moments()
    for chunk in chunks:
        moments.include(chunk)
    return moments.deviation(count)


def _scale(weights: np.ndarray | None, deviations: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        scale = (1.0 if weights is None else weights) / np.where(deviations > 0, deviations, 1.0)
    if not np.isfinite(scale).all():
        raise InputError(f"column {np.argmin(np.isfinite(scale))} varies too little to be standardized")
    return scale


def _per_column(values: Any, name: str, dim: int | None) -> np.ndarray:
    try:
        array = np.array(in_numpy(values), dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        array = np.empty(0)
    if array.ndim != 1 or not 1 <= len(array) <= MAX_DIM:
        raise InputError(f"{name} must have one number for each column, not {shown(values)}")
    if dim is not None and len(array) != dim:
        raise InputError(f"{name} has {len(array)} values, but the store has {dim} dimensions")
    valid = np.isfinite(array) & (array >= 0)
    if not valid.all():
        raise InputError(f"{name} must be finite and not negative, but column {valid.argmin()} has {array[~valid][0]}")
    return array


def _checked_dtype(dtype: Any) -> np.dtype:
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError):
        name = ""
    if name not in DTYPES:
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {shown(dtype)}")
    return np.dtype(name)
