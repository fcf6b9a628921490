"""Arm's instructions for `products`, on vectors of any multiple of its 16-byte registers."""

from typing import Any

from llvmlite import binding, ir

from knnstore.kernels.language.lanes import join, pick
from knnstore.kernels.language.memory import call_llvm

REGISTER_BITS = 128

# Spelt out, since LLVM aborts on its own intrinsic unless it knows the processor by name.
_SDOT = ".arch_extension dotprod\nsdot $0.4s, $2.16b, $3.16b"


def _registers(builder: Any, *vectors: Any) -> Any:
    """The first register of each vector, then the second of each, and so on."""

    def split(vector: Any) -> list[Any]:
        count = REGISTER_BITS // vector.type.element.width
        return [pick(builder, vector, vector, range(at, at + count)) for at in range(0, vector.type.count, count)]

    return zip(*map(split, vectors), strict=True)


def pair_sums(builder: Any, left: Any, right: Any) -> Any:
    """Multiply signed integers into ones of twice the width, and add neighbours."""
    wide = ir.VectorType(ir.IntType(2 * left.type.element.width), left.type.count)
    products = [part for (part,) in _registers(builder, builder.mul(*(builder.sext(x, wide) for x in (left, right))))]
    kind = products[0].type
    name = f"llvm.aarch64.neon.addp.v{kind.count}i{kind.element.width}"
    return join(
        builder, [call_llvm(builder, name, kind, *two) for two in zip(products[::2], products[1::2], strict=True)]
    )


def add_dot_products(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    """To each 32-bit sum, add the products of its four signed bytes."""
    binding.initialize_native_asmparser()
    parts = []
    for operands in _registers(builder, sums, left, right):
        signature = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
        parts.append(builder.call(ir.InlineAsm(signature, _SDOT, "=w,0,w,w"), operands, attrs=("readnone",)))
    return join(builder, parts)


def look_up(builder: Any, tables: Any, nibbles: Any) -> Any:
    pairs = _registers(builder, tables, nibbles)
    return join(builder, [call_llvm(builder, "llvm.aarch64.neon.tbl1.v16i8", pair[0].type, *pair) for pair in pairs])
