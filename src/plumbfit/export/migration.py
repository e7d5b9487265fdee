"""Bring the JSON of an earlier format up to date, one version at a time.

Each step is written for good: it knows two versions, and nothing of today's classes. It checks
nothing, as its result goes through the schema.
"""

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


_STEPS = (_from_1,)
