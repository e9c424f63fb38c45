"""Words for a wrong answer: a known mistake by name, or else whatever the numbers give away."""

import textwrap
from typing import Any

import torch
from torch import Tensor

from minirl.course.exercise import Case, Exercise, Mistake
from minirl.course.outcome import (
    Outcome,
    close,
    differing_gradient,
    learners_line,
    run_case,
    same,
    same_values,
)
from minirl.parts.equation import Function

WIDTH = 100
MOST_NUMBERS_SHOWN = 16
ADVICE_ON_ERRORS = {
    "with a bool tensor": "PyTorch will not subtract a bool tensor. For 1 − d, write `~flags`.",
    "torch.return_types.m": "min and max along an axis return values and indices. Use amin or amax.",
    "can be converted to an index": "A tensor stands where Python needs one whole number. Is it multiplied by a list, "
    "or by the pair of values and indices that max or min along an axis returns? For the values, use amax or amin.",
    "modified by an inplace operation": "Something that this loss was computed from has changed since. Compute each "
    "loss after the optimiser steps that come before it, and avoid `+=` on tensors that need a gradient.",
    "does not require grad": "This loss has no gradient. What it should train was detached, or made a plain number.",
    "Boolean value of Tensor": "Python's `if`, `or`, `and`, `min` and `max` take one value, not a tensor of many. "
    "Use torch.where, |, &, torch.minimum and torch.maximum.",
    "backward through the graph a second time": "This graph was freed by an earlier backward pass. In a training loop, "
    "run the networks afresh for each step. To differentiate one result many times, pass retain_graph=True.",
}


def diagnose(
    exercise: Exercise, function: Function, cases: list[Case], yours: list[Outcome], expected: list[Outcome]
) -> tuple[Mistake | None, list[str]]:
    """The known mistake that fits, if one does, and the lines of the message. The first is its headline."""
    tolerance = exercise.tolerance
    first = next(index for index in range(len(cases)) if not same(yours[index], expected[index], tolerance))
    mistake = _known_mistake(exercise, cases, yours, expected)
    case, got, wanted = cases[first], yours[first], expected[first]
    if mistake:
        words = [mistake.title, *wrap(mistake.explanation)]
    elif got.values and not same(got, run_case(exercise, function, case), tolerance):
        words = ["your function gives another result each time.", "It must draw no random numbers of its own."]
    elif got.error:
        words = describe_error(got.error, function)
    else:
        words = _symptom(got, wanted, list(zip(yours, expected, strict=True)), tolerance)
        words = [words[0], *wrap(" ".join(words[1:]))]
    return mistake, [*words, *_show_inputs(case), *_show_results(got, wanted, tolerance)]


def wrap(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH)


def describe_error(error: BaseException, function: Function) -> list[str]:
    line = learners_line(error, function)
    advice = next((advice for words, advice in ADVICE_ON_ERRORS.items() if words in str(error)), str(error))
    # PyTorch's NotImplementedError would read as if the stub were still there.
    kind = "an error" if isinstance(error, NotImplementedError) else type(error).__name__
    return [f"your code raised {kind}.", *([line] if line else []), *wrap(advice)[:4]]


def _known_mistake(
    exercise: Exercise, cases: list[Case], yours: list[Outcome], expected: list[Outcome]
) -> Mistake | None:
    def agree(first: list[Outcome], second: list[Outcome], test: Any) -> bool:
        return all(test(a, b, exercise.tolerance) for a, b in zip(first, second, strict=True))

    # Two crashes of one type say little, so a mistake must give numbers somewhere to be recognised.
    known = [(mistake, [run_case(exercise, mistake.function, case) for case in cases]) for mistake in exercise.mistakes]
    known = [(mistake, theirs) for mistake, theirs in known if any(outcome.values for outcome in theirs)]
    for mistake, theirs in known:
        if agree(yours, theirs, same):
            return mistake
    # Wrong values that match a mistake name it, even if there is a second mistake in the gradient.
    for mistake, theirs in known:
        if agree(yours, theirs, same_values) and not agree(theirs, expected, same_values):
            return mistake
    return None


def _symptom(got: Outcome, wanted: Outcome, every: list[tuple[Outcome, Outcome]], tolerance: float) -> list[str]:
    if got.wrong_type == "None":
        return ["your function returned None.", "Is a `return` missing?"]
    if got.wrong_type:
        return [f"your function returned {got.wrong_type}, not a {'tensor' if wanted.is_tensor else 'number'}."]
    if len(got.values) != len(wanted.values):
        return [f"your function returned {len(got.values)} values, not {len(wanted.values)}."]
    for mine, right in zip(got.values, wanted.values, strict=True):
        if mine.shape != right.shape:
            headline = f"the result has shape {list(mine.shape)}, not {list(right.shape)}."
            if 0 < right.ndim < mine.ndim and mine.squeeze().shape == right.squeeze().shape:
                return [
                    headline,
                    "Remove just the extra axis, with .squeeze(-1). A bare .squeeze() also drops a batch of 1.",
                ]
            if mine.ndim == 0 and right.ndim == 1:
                return [headline, "Return one number for each sample. The caller takes the mean."]
            if right.ndim == 0:
                return [headline, "It should be one number: is a mean or a sum missing?"]
            return [
                headline,
                "Look for a sum over the wrong axis, or for [B] meeting [B, 1] and broadcasting.",
            ]
        if not mine.isfinite().all():
            return ["the result holds NaN or infinity.", "Look for log(0), 0 / 0 or exp of a large number."]
    if got.changed_input:
        return [
            f"your function changes its input `{got.changed_input}`.",
            "Training uses that tensor again. Avoid `+=` and item assignment on it, or clone it first.",
        ]
    if not same_values(got, wanted, tolerance):
        factor = _constant_factor([(a.values, b.values) for a, b in every], tolerance)
        if factor is not None and abs(factor + 1) < 1e-3:
            return ["the sign is flipped.", "Is the result meant to be minimised or maximised?"]
        if factor is not None:
            return [f"the result is always {factor:.4g} times the right one."]
        return ["the result is wrong, in a way that this check has no name for.", "Try this input by hand."]
    return _gradient_symptom(got, wanted, differing_gradient(got, wanted, tolerance) or "")


def _gradient_symptom(got: Outcome, wanted: Outcome, name: str) -> list[str]:
    mine, right = got.gradients[name], wanted.gradients[name]
    if not mine.isfinite().all():
        return [f"the values are right, but the gradient for `{name}` holds NaN or infinity."]
    if not right.any():
        return [
            f"the values are right, but a gradient leaks into `{name}`.",
            "It is a constant here: detach it.",
        ]
    if not mine.any():
        return [
            f"the values are right, but no gradient reaches `{name}`.",
            "Look for .detach(), .item(), torch.tensor(...) or numpy on the way to the result.",
        ]
    return [f"the values are right, but the gradient for `{name}` is wrong.", "Is the right part detached?"]


def _constant_factor(pairs: list[tuple[list[Tensor], list[Tensor]]], tolerance: float) -> float | None:
    if any([x.shape for x in mine] != [x.shape for x in right] for mine, right in pairs):
        return None
    mine, right = (torch.cat([x.flatten() for pair in pairs for x in pair[side]]) for side in (0, 1))
    if len(right) < 2 or not right.any() or not mine.any():
        return None
    factor = float(mine @ right / (right @ right))
    return factor if close(mine, factor * right, 10 * tolerance) and abs(factor - 1) > 20 * tolerance else None


def show(value: Any) -> str:
    if isinstance(value, Tensor):
        if value.numel() > MOST_NUMBERS_SHOWN:
            return f"{show(value.flatten()[:6])[:-1]}, ...] of shape {list(value.shape)}"
        return show(value.tolist())
    if isinstance(value, list):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, float):
        return f"{value + 0.0:.4g}"  # adding 0 turns -0 into 0
    if isinstance(value, bool):
        return str(int(value))
    return f"<{value.__name__}>" if hasattr(value, "__name__") else str(value).split("\n")[0][:WIDTH]


def _show_inputs(case: Case) -> list[str]:
    lines = [""]
    for entry in (f"{name} {show(value)}" for name, value in case.items()):
        if lines[-1] and len(lines[-1]) + len(entry) > WIDTH:
            lines.append("")
        lines[-1] += f"   {entry}" if lines[-1] else entry
    return lines


def _show_results(got: Outcome, wanted: Outcome, tolerance: float) -> list[str]:
    if not got.values:
        return []
    name = differing_gradient(got, wanted, tolerance)
    if name and same_values(got, wanted, tolerance):
        return [
            f"your gradient for {name}      {show(got.gradients[name])}",
            f"expected gradient for {name}  {show(wanted.gradients[name])}",
        ]
    return [f"yours    {', '.join(map(show, got.values))}", f"expected {', '.join(map(show, wanted.values))}"]
