"""The stored state of a neural classifier or a `BackboneFeatures` of format 1 or 2, as today's.

The state's shape tells which it is, since a model of format 1 that was saved again says format 2.
"""

from typing import Any

import numpy as np

from skautkc._columns import Encoder
from skautkc._migrations.columns import upgrade_encoder
from skautkc._state.archive import pack_records

State = dict[str, Any]

# The parameters that format 2 added, with the values that behave as format 1 did.
_ADDED_FOR_ROWS: State = {"categorical_features": (), "text_features": (), "text_encoder": None}
_ADDED_FOR_IMAGES: State = {"head_scale": 1.0}
ADDED_PARAMS = {"cross_entropy_weight": 0.0} | _ADDED_FOR_ROWS | _ADDED_FOR_IMAGES
_NO_COLUMNS = np.empty(0, np.int64)


def upgrade_network(state: State) -> State:
    params, attributes = dict(state["params"]), dict(state["attributes"])
    is_of_images = "backbone" in params
    if "cross_entropy_weight" not in params:
        params["cross_entropy_weight"] = ADDED_PARAMS["cross_entropy_weight"]
        params |= _ADDED_FOR_IMAGES if is_of_images else _ADDED_FOR_ROWS
    if "_weights" not in attributes or "temperature_" in attributes:
        return state | {"params": params}

    old = attributes["_architecture"]
    if attributes.get("_encoder") is not None:
        attributes["_encoder"] = upgrade_encoder(attributes["_encoder"])
    elif not is_of_images and "_encoder" not in attributes:
        encoder = encoder_of_numbers(old, attributes.get("feature_names_in_"))
        attributes["_encoder"] = encoder.to_state()
    attributes["_architecture"], attributes["_weights"] = upgrade_architecture(
        old, attributes["_weights"]
    )
    if attributes["_stream"] is not None:
        attributes["_stream"] = _upgrade_stream(params, attributes, old)
    added: State = {"cross_entropy_weight_": 0.0, "temperature_": 1.0, "_revision": 0}
    added |= {"_encoder": None, "_history": pack_records(attributes.pop("history_"))}
    added |= {"head_scale_": 1.0} if is_of_images else {}
    return state | {"params": params, "attributes": added | attributes}


def encoder_of_numbers(old: State, names: np.ndarray | None) -> Encoder:
    """Format 1 read every column as a number."""
    return Encoder(old["n_features"], names, old["sparse_input"])


def upgrade_architecture(old: State, weights: State) -> tuple[State, State]:
    """Today's architecture and weights. Format 1 kept its scaling among the weights alone."""
    new = {name: old[name] for name in ("n_classes", "seed", "module")}
    if "framing" in old:
        backbone = {n: old[n] for n in ("timm_name", "timm_options", "mean", "std", "framing")}
        own = {"freezes_backbone": old["frozen"], "head_scale": old.get("head_scale", 1.0)}
        return new | own | {"backbone": backbone | {"module": None}}, weights
    new |= {name: old[name] for name in ("n_features", "standardize", "module_params")}
    new |= {name: old[name] for name in ("hidden_layer_sizes", "dropout", "input_dropout")}
    if "layout" in old:
        return new | old["layout"], weights

    every = np.arange(old["n_features"])
    center = weights.get("standardize.mean", np.zeros(len(every)))
    scale = weights.get("standardize.scale", np.ones(len(every))).astype(np.float64)
    dense, sparse = (_NO_COLUMNS, every) if old["sparse_input"] else (every, _NO_COLUMNS)
    new |= {
        "takes_raw_rows": old["module"] is not None and not old["standardize"],
        "dense_columns": dense,
        "center": center[dense],
        "scale": scale[dense],
        "sparse_columns": sparse,
        "sparse_scale": scale[sparse].astype(np.float32),
    }
    if new["takes_raw_rows"]:
        return new, weights
    fixed = {
        "standardize.mean": new["center"],
        "standardize.scale": new["scale"],
        "standardize.sparse_scale": new["sparse_scale"],
        "standardize.gap_columns": _NO_COLUMNS,
    }
    if old["sparse_input"]:
        fixed |= {"columns.dense_columns": dense, "columns.sparse_columns": sparse}
    return new, weights | fixed


def _upgrade_stream(params: State, attributes: State, old: State) -> State:
    """It goes on with the values that "auto" had. The rate of format 1 never fell."""
    stream, automatic = attributes["_stream"], {}
    if stream["optimizer"] is not None:
        automatic = {n: attributes[f"{n}_"] for n in ("weight_decay", "label_smoothing")}
        automatic["eps"] = attributes.get("optimizer_params_", {}).get("eps")
        automatic["lazy"] = 0
        if stream.get("age") is None:
            params["lr"] = attributes["lr_"]
        elif "n_features" in old:
            automatic["lr"] = _rate_of_format_2(old, stream["optimizer"])
    return {
        "optimizer": stream["optimizer"],
        "moments": stream["state"] or {},
        "scaler": stream.get("scaler"),
        "automatic": automatic,
        "weight_sum": stream["weight_sum"],
        "n_rows": stream["n_rows"],
        "age": stream.get("age") or 0,
    }


def _rate_of_format_2(old: State, optimizer: str) -> float:
    layout = old.get("layout", {})
    n_numbers = len(layout["dense_columns"]) if layout else old["n_features"]
    entries, n_sparse = layout.get("entries_per_row", 0.0), len(layout.get("sparse_columns", ()))
    if optimizer == "SGD":
        return 0.1 if n_numbers else 0.5
    if old["hidden_layer_sizes"] == ():
        return float(f"{min(0.1, 1.6 / max(1.0, n_numbers + entries)):.2g}")
    return 0.004 if (n_sparse > 1024 and entries > 10) or n_numbers >= 128 else 0.01


def upgrade_backbone_features(state: State) -> State:
    """Format 1 counted a `crop_pct` above 1 as 1, and format 2 marked those that leave a border."""
    attributes = state["attributes"]
    if state["format_version"] > 2 or "_architecture" not in attributes:
        return state
    framing = dict(attributes["_architecture"]["framing"])
    if not framing.pop("pads", False):
        framing["crop_pct"] = min(framing["crop_pct"], 1.0)
    architecture = attributes["_architecture"] | {"framing": framing}
    return state | {"attributes": attributes | {"_architecture": architecture}}
