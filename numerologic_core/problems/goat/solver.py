"""The training target of an expression: its answer, with a chain of thought where one is needed."""

from collections.abc import Iterable
from typing import Literal, get_args

from numerologic_core.errors import unknown
from numerologic_core.problems.goat.expression import Expression

# `no-middle` shortens a division's lines, and the other ablations shorten a multiplication.
Chain = Literal["full", "no-split", "no-expansion", "no-adding", "no-middle", "none"]
CHAINS: tuple[Chain, ...] = get_args(Chain)
Kind = Literal["copy", "split", "product", "sum", "subtraction", "quotient"]
Step = list[tuple[str, Kind]]  # Its text in parts, each with the skill that writing it takes.


def chain_named(name: str) -> Chain:
    """Return the chain of thought of that name, in any case."""
    for chain in CHAINS:
        if chain == name.lower():
            return chain
    raise unknown("chain", name, CHAINS)


def solve(expression: Expression, chain: Chain = "full") -> str:
    """Write the whole solution of an expression."""
    return "".join([text for step in steps(expression, chain) for text, _ in step])


def result(expression: Expression) -> str:
    """Return the final answer alone, such as `139 R 18`."""
    a, operator, b = expression
    if operator != "/":
        return str(a + b if operator == "+" else a - b if operator == "-" else a * b)
    if not b:
        return "undefined"
    return f"{a // b} R {a % b}" if a % b else str(a // b)


def place_values(number: int) -> list[int]:
    """Split a number into its place values but for zeros: 300, 90 and 7 for 397."""
    text = str(number)
    return [int(d) * 10 ** (len(text) - place) for place, d in enumerate(text, 1) if d != "0"]


def plus(terms: Iterable[int]) -> str:
    """Write terms as a sum."""
    return " + ".join(map(str, terms))


def steps(expression: Expression, chain: Chain = "full") -> list[Step]:
    """Return the steps of a solution. An easy expression is answered directly in any chain."""
    a, operator, b = expression
    if chain != "none":
        if operator == "*" and all(len(str(factor).rstrip("0")) > 1 for factor in (a, b)):
            return _multiplication(expression, chain)
        if operator == "/" and a > b > 9:
            return _division(expression, chain)
    kinds: dict[str, Kind] = {"+": "sum", "-": "subtraction", "*": "product", "/": "quotient"}
    link = "is" if operator == "/" and not b else "="
    return [[(str(expression), "copy")], [(f" {link} {result(expression)}", kinds[operator])]]


def _multiplication(expression: Expression, chain: Chain) -> list[Step]:
    small, large = sorted((expression.a, expression.b))
    parts = place_values(small)
    written: list[Step] = [[(str(expression), "copy")]]
    if chain != "no-split":
        written.append([(f" = {large} * ", "copy"), (f"({plus(parts)})", "split")])
    if chain != "no-expansion":
        written.append([])
        for part in parts:
            written[-1].append((f" {'+' if written[-1] else '='} {large} * ", "copy"))
            written[-1].append((str(part), "split" if chain == "no-split" else "copy"))
    total, *rest = products = [large * part for part in parts]
    written.append([(f" = {plus(products)}", "product")])
    while rest:
        total += rest.pop(0)
        if chain != "no-adding" or not rest:
            written.append([(f" = {total}", "sum"), (f" + {plus(rest)}" if rest else "", "copy")])
    return written


def _division(expression: Expression, chain: Chain) -> list[Step]:
    left, _, divisor = expression
    quotient, written = left // divisor, []
    for part in place_values(quotient):
        line: Step = [(f"{left} - {divisor} * ", "copy"), (str(part), "quotient")]
        if chain != "no-middle":
            line += [(f" = {left} - ", "copy"), (str(divisor * part), "product")]
        left -= divisor * part
        written.append([*line, (f" = {left}\n", "subtraction")])
    last: Step = [(f"Therefore, {expression}", "copy"), (f" = {quotient}", "sum")]
    return [*written, [*last, (f" R {left}" if left else "", "copy")]]
