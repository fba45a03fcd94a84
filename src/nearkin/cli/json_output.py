"""What --json prints."""

import json
from typing import Any


def print_json(facts: dict[str, Any]) -> None:
    """Write JSON that any parser takes: NaN and infinities become null."""
    plain = json.loads(json.dumps(facts), parse_constant=lambda _: None)
    print(json.dumps(plain, indent=2, ensure_ascii=False))
