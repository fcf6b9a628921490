"""Looking for damage. Files are measured and walked before any of their bytes is trusted."""

from collections.abc import Callable

from knnstore.errors import ShortageError, StorageError
from knnstore.storage import marker
from knnstore.storage.folder import Folder
from knnstore.storage.generation import Generation
from knnstore.storage.lmdb.environment import Environment
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.records.records import Records, file_lengths
from knnstore.storage.view import View
from knnstore.values.progress import tracked

MOST_NAMED_POINTS = 1000


def find_problems(folder: Folder, index_problems: Callable[[View], list[str]]) -> list[str]:
    while True:
        generation = folder.last_seen_generation()
        try:
            with reported(folder.path):
                problems = _problems(folder, generation, index_problems)
        except ShortageError:
            raise
        except StorageError as error:
            problems = [str(error)]
        # Files that a compaction or a rebuild removed meanwhile are no damage.
        if problems is not None and (not problems or not _was_replaced(folder, generation)):
            return problems


def _problems(folder: Folder, generation: Generation, index_problems: Callable[[View], list[str]]) -> list[str] | None:
    """None if what was being looked at has been replaced."""
    marker.read(folder.path)
    if problems := _structure_problems(generation.environment):
        return problems
    if folder.generation() is not generation:
        return None
    with generation.view() as view:
        records = view.records
        problems = _entry_problems(view)
    for file, length in zip(records.files, file_lengths(records.state, records.settings), strict=True):
        file.checked_size(length)
    problems += _row_problems(records)
    with generation.read() as view:
        index = view.index
        in_index = [] if index.problem is None else [index.problem]
        if index.environment is not None:
            in_index = _structure_problems(index.environment) or index_problems(view)
    if in_index and generation.records().state.index != index.number:
        return None
    return problems + in_index


def _was_replaced(folder: Folder, generation: Generation) -> bool:
    try:
        folder.follow_replacement()
        return folder.generation() is not generation
    except OSError:
        return False


def _structure_problems(environment: Environment) -> list[str]:
    return [f"{environment.data_path} is damaged: {problem}" for problem in environment.structure_problems()]


def _entry_problems(view: View) -> list[str]:
    try:
        for _ in view.snapshot.items():
            pass
    except StorageError as error:
        return [str(error)]
    return []


def _row_problems(records: Records) -> list[str]:
    problems: list[str] = []
    count = 0
    for rows in tracked("Verifying", records.chunks(records.live_rows()), records.live):
        damaged = rows[~records.inspect(rows).intact]
        count += len(damaged)
        named = damaged[: MOST_NAMED_POINTS - len(problems)].tolist()
        problems += [f"{records.describe(row)} fails its checksum" for row in named]
    if count > len(problems):
        problems.append(f"{count - len(problems):,} more points fail their checksums")
    return problems
