"""Values that several tests store."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_address
from pathlib import Path, PurePosixPath, PureWindowsPath
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

# The stores of format 2 in tests/fixtures hold this, so it never changes.
EVERY_TYPE = {
    "naive": [datetime(2024, 2, 29, 1, 2, 3, 4), datetime.min, datetime.max],
    "aware": [datetime(2024, 1, 1, tzinfo=UTC), datetime(1, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=45)))],
    "twice that night": [datetime(2023, 10, 29, 2, 30, fold=fold, tzinfo=ZoneInfo("Europe/Oslo")) for fold in (0, 1)],
    "date": date(1969, 7, 20),
    "time": [time(), time(23, 59, 1, 5, UTC)],
    "duration": [timedelta(0), timedelta(seconds=100), timedelta(microseconds=-1), timedelta.max, timedelta.min],
    "numpy": [np.datetime64("2024-01"), np.datetime64(1, "ns"), np.timedelta64(-3, "h")],
    "pandas": [pd.Timestamp("2024-01-02 03:04:05.000000006", tz="Asia/Tokyo"), pd.Timedelta(-1, "ns")],
    "numbers": [Decimal("19.90"), Decimal("NaN"), Fraction(1, 3), 1 - 2j, 2**64, -(10**40)],
    "not finite": [math.nan, math.inf, -math.inf],
    "names": [UUID(int=7), Path("=a/b.txt"), PurePosixPath("/a"), PureWindowsPath("C:/a")],
    "addresses": [ip_address("192.0.2.1"), ip_address("2001:db8::1")],
    "containers": [(), (1, (2,)), {3}, frozenset({(date(2000, 1, 1), b"\xff")})],
    "like tags": [{"$date": "soon"}, {"$bytes": b"a"}, {"$dict": {"$float": "nan"}}],
}
