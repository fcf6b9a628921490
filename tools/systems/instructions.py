"""Count the instructions of each integer product on each path, loads and stores included. QEMU cannot time them.

python -m tools.systems --only arm -- -m tools.systems.instructions
"""

import re
from importlib import reload

from knnstore.kernels.language import processors, products
from knnstore.kernels.language.compiler import argument_types, dispatcher_for
from knnstore.kernels.language.lanes import load, store
from knnstore.kernels.language.memory import Ints


def dot2(at: Ints) -> None:
    store(at, products.dot2(load(at), load(at + 16), load(at + 32)))


def dot4(at: Ints) -> None:
    store(at, products.dot4(load(at), load(at + 16), load(at + 32)))


def add_look_ups(at: Ints) -> None:
    store(at, products.add_look_ups(load(at), load(at + 16), load(at + 32), load(at + 48), load(at + 64)))


def look_ups_half(at: Ints) -> None:
    store(at, products.look_ups_half(load(at)))


COUNTED = dot2, dot4, add_look_ups, look_ups_half


def instructions(function) -> int:
    dispatcher = dispatcher_for(function, nogil=True)
    dispatcher.compile(argument_types(function))
    (assembly,) = dispatcher.inspect_asm().values()
    body = re.split(r"^\tret", assembly, maxsplit=1, flags=re.MULTILINE)[0]  # the function comes before its wrapper
    return len(re.findall(r"^\t[a-z]", body, re.MULTILINE))


if __name__ == "__main__":
    for path in dict.fromkeys(["portable", next(iter(processors.BASELINES)), processors.PATH]):
        processors.PATH = path
        reload(products)
        print(path, {function.__name__: instructions(function) for function in COUNTED})
