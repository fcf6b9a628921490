"""The marks of filled cells stay with their rows, and out of sight."""

import knnstore
from knnstore.values.metadata import with_filled


def test_marks_never_show():
    with knnstore.temporary() as store:
        store.add([[0], [1]], metadata=[with_filled({"a": 1}, ["x"]), with_filled({}, ["x"])])
        assert store.get([0, 1]).metadata == store.search([0], include="metadata").metadata == [{"a": 1}, {}]
