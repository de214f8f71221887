"""The stored state of a `BackboneFeatures` of format 1 or 2, as today's."""

from typing import Any


def upgrade_backbone_features(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 counted a `crop_pct` above 1 as 1, and format 2 marked those that leave a border."""
    attributes = state["attributes"]
    if state["format_version"] > 2 or "_architecture" not in attributes:
        return state
    framing = dict(attributes["_architecture"]["framing"])
    if not framing.pop("pads", False):
        framing["crop_pct"] = min(framing["crop_pct"], 1.0)
    architecture = attributes["_architecture"] | {"framing": framing}
    return state | {"attributes": attributes | {"_architecture": architecture}}
