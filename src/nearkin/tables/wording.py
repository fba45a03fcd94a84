"""Phrases that summaries and messages share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

Line: TypeAlias = tuple[str, str]  # a title and its text


def titled(lines: Iterable[Line]) -> str:
    return "\n".join(f"{title:10}{text}" for title, text in lines)


def counted(count: int, thing: str) -> str:
    """Return a phrase such as "1 row" or "1,200 rows"."""
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def listing(items: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def scoring_name(scoring: Any) -> str:
    return scoring.replace("_", " ") if isinstance(scoring, str) else "score"


def score_lines(
    scoring: Any, score: float, error: float, baseline: float, remark: str = ""
) -> list[Line]:
    name = scoring_name(scoring)
    guessed = round(baseline, 4) + 0  # adding 0 takes the sign off -0.0
    return [
        ("Score", f"{name} {score:.4g} ± {error:.2g}{remark}"),
        ("Guessing", f"{name} {guessed:.4g}"),
    ]


def recall_line(recall: Mapping[Any, float], most: int = 12) -> Line:
    return "Recall", listing([f"{label} {share:.3f}" for label, share in recall.items()], most)
