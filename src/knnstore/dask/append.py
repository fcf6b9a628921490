"""An append across shards, all or nothing.

Shards commit their pieces one by one, but readers ignore IDs beyond the manifest's count, and the manifest is
replaced last. What a failed append left behind is deleted at once if possible, and otherwise by the next one.
"""

import secrets
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

from knnstore.dask import worker
from knnstore.dask.manifest import Manifest, ShardError
from knnstore.dask.placement import Placement
from knnstore.dask.sources import Piece
from knnstore.errors import InputError
from knnstore.values.column_names import are_positions


def append(
    path: Path, manifest: Manifest, pieces: list[Piece], columns: list[str] | None, placement: Placement
) -> range:
    """Add the pieces and commit them to the manifest at `path`. The caller holds the writer lock."""
    if not pieces:
        return range(manifest.count, manifest.count)
    attempt = _begin(path, manifest, placement)
    try:
        grown = _add(manifest, pieces, attempt, placement)
    except Exception as error:
        # With a shard out of reach, the clean-up would only wait for it a second time.
        if not isinstance(error, ShardError):
            with suppress(Exception):
                _begin(path, manifest, placement)
        raise
    if columns and not are_positions(columns):
        grown.columns = grown.columns or columns
    grown.write(path)
    return range(manifest.count, grown.count)


def _begin(path: Path, manifest: Manifest, placement: Placement) -> worker.Append:
    """Return every shard to its committed state, and give the empty ones a host and a new folder."""
    workers = placement.workers_per_host()
    placement.locate(manifest.filled_shards)
    empty = {number: shard for number, shard in enumerate(manifest.shards) if not shard.rows}
    placement.run([(shard, worker.discard) for shard in empty.values() if shard.host in workers])

    manifest.attempts += 1
    kind = manifest.kind.name if manifest.count else None
    attempt = worker.Append(manifest.count, manifest.attempts, secrets.token_hex(4), manifest.settings, kind)
    load = Counter(shard.host for shard in manifest.filled_shards)
    for number, shard in empty.items():
        shard.host = min(workers, key=lambda host: (load[host] / workers[host], host))
        # A late task of an earlier attempt cannot reach a folder of another name.
        shard.folder = f"{manifest.folder}/shard-{number:04}-{attempt.token}"
        load[shard.host] += 1
    manifest.write(path)

    placement.run([(shard, attempt.begin) for shard in manifest.filled_shards])
    return attempt


def _add(manifest: Manifest, pieces: list[Piece], attempt: worker.Append, placement: Placement) -> Manifest:
    """Add the pieces in rounds of one a shard, which bounds memory. Returns the manifest that would commit them."""
    grown = deepcopy(manifest)
    next_id = manifest.count
    shard_count = len(manifest.shards)
    for start in range(0, len(pieces), shard_count):
        round_pieces = pieces[start : start + shard_count]
        emptiest = sorted(range(shard_count), key=lambda number: grown.shards[number].rows)
        batches = placement.compute([piece.batch for piece in round_pieces])
        calls = []
        for number, piece, batch in zip(emptiest, round_pieces, batches, strict=False):
            calls.append((manifest.shards[number], attempt.add, next_id, piece.rows, piece.origin, batch))
            grown.shards[number].rows += piece.rows
            next_id += piece.rows
        for form in placement.run(calls):
            _agree(grown, form)
    return grown


def _agree(manifest: Manifest, form: worker.Form) -> None:
    """Take the targets' kind from the first piece, and hold the others to it. No shard can check that alone."""
    if manifest.target_width is None:
        manifest.settings |= {"dim": form.dim, "dtype": form.dtype}
        manifest.targets, manifest.target_width, manifest.sparse = form.targets, form.target_width, form.sparse
    elif {manifest.targets, form.targets} == {"int", "float"}:
        manifest.targets = "float"
    elif (manifest.targets, manifest.target_width) != (form.targets, form.target_width):
        expected, found = _named(manifest.targets, manifest.target_width), _named(form.targets, form.target_width)
        raise InputError(f"the store has {expected} targets, but these points have {found} targets")


def _named(kind: str | None, width: int) -> str:
    return f"{width}-value" if kind == "vector" else kind or "no"
