"""Bring the JSON of an earlier format up to date, one version at a time.

Each step is written for good: it knows two versions, and nothing of today's classes. It checks
nothing, as its result goes through the schema.
"""

import re
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]


def migrated(content: Json, version: int) -> Json:
    for step in _STEPS[version - 1 :]:
        content = step(content)
    return content


def _from_1(old: Json) -> Json:
    new = dict(old)
    new["inputs"] = inputs = dict(old["inputs"])
    inputs["kind"] = "formula" if "formula" in inputs else "arrays"
    inputs.pop("width", None)
    if "formula" in inputs:
        kinds, levels = inputs.pop("kinds"), inputs["levels"]
        readings = {column: _readings(column, kind, levels) for column, kind in kinds.items()}
        inputs |= {"readings": readings, "flags": [], "where": None}  # a flag was always a number
    new["covariance"] = new.pop("errors")
    new["noise"] = {"test": new.pop("variance_test"), "uneven": False, "spread": None}
    new["aliased"] = old["constraints"]["columns"] if old["constraints"] else []
    if old["moments"]:
        new["moments"] = moments = dict(old["moments"])
        names = "shift", "scale", "lowest", "highest"
        moments |= dict(zip(names, moments.pop("frame"), strict=True))
        # The first of two dependent columns always kept its place, and version 1 did not say
        # whether its moments had been asked for, nor check those of an update.
        moments |= {"float32": [], "order": None, "privacy": "unchecked", "fingerprints": []}
    return new


def _readings(column: str, kind: str, levels: Json) -> Json:
    """Version 1 had one kind a column, and "text" for any categorical, whatever its levels."""
    is_text, name = kind == "text", re.escape(column)
    own = re.compile(rf"{name}|C\((data=)?`?{name}`?(, .*)?\)")
    types = {type(level) for factor in filter(own.fullmatch, levels) for level in levels[factor]}
    if is_text and types and str not in types:
        kind = "true/false" if types == {bool} else "number"
    categories = {"number": False, "term": is_text, "label": True}
    return {
        need: {"kind": kind, "category": category, "unit": None, "zoned": False}
        for need, category in categories.items()
    }


_STEPS = (_from_1,)
