"""Writes results.csv, trials.csv and results.md."""

import csv
from pathlib import Path

from benchmarks.paper.experiment import CUTOFFS, SETTINGS, Outcome
from benchmarks.paper.published import PUBLISHED


def write_tables(
    rows: list[dict], outcomes: list[Outcome], data_name: str, caption: str, out: Path
) -> str:
    trials = [trial for outcome in outcomes for trial in outcome.trials]
    _write_csv(out / "results.csv", list(rows[0]), rows)
    _write_csv(out / "trials.csv", [*SETTINGS, "validation_autkc_5"], trials)
    text = (
        f"Test scores in percent: {caption}.\n\n{_markdown(rows, data_name)}\n"
        "The interval allows for the test rows, and for the seeds if there are several. The paper "
        "fine-tuned a ResNet-18, except on Places-365.\n"
    )
    (out / "results.md").write_text(text)
    return text


def loss_name(settings: dict) -> str:
    weight = settings.get("cross_entropy_weight")
    return settings["loss"] + (f" + {weight:g} cross-entropy" if weight else "")


def _write_csv(path: Path, columns: list[str], rows: list[dict]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(rows)


def _markdown(rows: list[dict], data_name: str) -> str:
    cutoffs = [k for k in CUTOFFS if f"autkc_{k}" in rows[0]]
    header = ["Loss", "Rate, decay", *(f"AUTKC@{k}" for k in cutoffs)]
    header += ["Gain @5, 95% interval", "The paper's " + ", ".join(f"@{k}" for k in cutoffs)]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        figures = {} if row["cross_entropy_weight"] else PUBLISHED.get(row["loss"], {})
        published = [figures.get((data_name, k)) for k in cutoffs]
        lines.append(
            [
                loss_name(row),
                f"{row['lr']:g}, {row['weight_decay']:g}",
                *(f"{100 * row[f'autkc_{k}']:.2f}" for k in cutoffs),
                _gain(row),
                ", ".join(f"{figure:.2f}" for figure in published if figure),
            ]
        )
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _gain(row: dict) -> str:
    if row["gain"] is None:
        return ""
    gain, low, high = (100 * row[name] for name in ("gain", "gain_low", "gain_high"))
    return f"{gain:+.2f} ({low:+.2f} to {high:+.2f})"
