"""Our reader of LMDB's pages, against LMDB's own."""

import lmdb
import numpy as np
import pytest

from knnstore.storage.lmdb.environment import Environment


@pytest.mark.parametrize("count", [0, 1, 40, 6000])
def test_it_finds_what_lmdb_does(tmp_path, count):
    rng = np.random.default_rng(count)

    def random_key():
        return rng.integers(3, size=rng.integers(1, 6), dtype=np.uint8).tobytes() + rng.bytes(rng.integers(120))

    environment = Environment(str(tmp_path), True, False, ("named",), create=True)
    for _ in range(3):
        items = [(random_key(), rng.bytes(rng.choice([0, 7, 30, 30, 30, 2020, 9000]))) for _ in range(count)]
        environment.write(lambda change, items=items: change.append(items, "named"))
    environment.close()
    with lmdb.open(str(tmp_path), readonly=True, lock=False, max_dbs=1) as handle:
        table = handle.open_db(b"named", create=False)
        with handle.begin(table) as transaction:
            expected = {key: value[:-4] for key, value in transaction.cursor()}
            assert count < 6000 or transaction.stat(table)["depth"] >= 3
    with Environment(str(tmp_path), False, False).snapshot() as snapshot:
        assert list(snapshot.items("named")) == list(expected.items())
        for key in [*list(expected)[::7], *(random_key() for _ in range(200))]:
            assert snapshot.get(key, "named") == expected.get(key)
        for key in (random_key() for _ in range(10)):
            wanted = [item for item in expected.items() if item[0] >= key and item[0].startswith(key[:2])]
            assert list(snapshot.items("named", key[:2], key[2:])) == wanted
