"""House price against living area, predicted from 1, 10 and 100 neighbours.

    python examples/house_prices.py SALES.csv prices.png

The default column names are those of the Ames housing data.
"""

import argparse
import tempfile
from pathlib import Path

import knnstore
from knnstore import plots
from knnstore.tables import add_table

KS = (1, 10, 100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sales", help="a CSV file with a header")
    parser.add_argument("picture", help="the picture to write, such as prices.png")
    parser.add_argument("--area", default="GrLivArea", help="the column of living areas (default: %(default)s)")
    parser.add_argument("--price", default="SalePrice", help="the column of prices (default: %(default)s)")
    arguments = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            draw(arguments, Path(scratch, "homes.knn"))
    except (knnstore.Error, OSError) as error:
        parser.exit(1, f"{error}\n")


def draw(arguments, path):
    columns = {"features": arguments.area, "target": arguments.price}
    added = add_table(
        path, arguments.sales, **columns, task="regress", standardize=False, tune=False, skip_unlabelled=True
    )
    for note in added.notes:
        print(note)
    with knnstore.open(path) as store:
        figure = plots.regression_curves(store, KS, feature_names=[arguments.area], target_name=arguments.price)
        figure.savefig(arguments.picture)
        choice = store.choose_k(range(1, min(max(KS), len(store) - 1) + 1), task="regress")
    print(f"{added.total:,} homes; leave-one-out root mean squared error:")
    for k in sorted({*KS, choice.best} & choice.scores.keys()):
        print(f"k = {k:<3}  {choice.scores[k]:,.0f}{'  (best)' if k == choice.best else ''}")


if __name__ == "__main__":
    main()
