"""Runs the protocol of Wang et al. (2023) on one data set. Run it again to resume."""

import argparse
from pathlib import Path

import joblib

from benchmarks.data import load_images, load_rows
from benchmarks.paper import experiment, report
from benchmarks.paper.protocol import BASELINE, LOSSES, make_protocol
from skautkc.model_selection import gpu_workers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "name", nargs="?", choices=["cifar10", "cifar100", "tiny-imagenet", "places365"]
    )
    parser.add_argument("--data", type=Path, help="the folder of data sets")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget", choices=["reduced", "full"], default="reduced")
    parser.add_argument("--smoke", action="store_true", help="everything, briefly, on digits")
    parser.add_argument("--features", action="store_true", help="train the MLP on frozen features")
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=LOSSES)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-sensitivity", action="store_true", help="skip those two searches")
    parser.add_argument("--jobs", type=int, default=1, help="CPU processes for the searches")
    parser.add_argument("--gpus", action="store_true", help="search with a worker on each GPU")
    args = parser.parse_args()
    if args.smoke:
        args.name, args.budget = "digits", "smoke"
    elif not (args.name and args.data):
        parser.error("give a data set's name and --data, or --smoke")
    args.features |= args.name in ("digits", "places365")
    return args


def run(args: argparse.Namespace) -> None:
    args.out.mkdir(parents=True, exist_ok=True)
    data = (load_rows if args.features else load_images)(args.name, args.data)
    protocol = make_protocol(args.name, args.budget, args.features, args.epochs, args.out)
    rows, baseline, best = [], None, None
    for loss in dict.fromkeys([BASELINE, *args.losses]):
        outcome = experiment.run_loss(protocol, loss, data, args.seeds)
        baseline = baseline or outcome
        if loss.startswith("autkc") and (
            not best or outcome.validation_autkc > best.validation_autkc
        ):
            best = outcome
        rows.append(experiment.summarise(outcome, baseline, data.y_test))
        table = report.write_tables(rows, args.name, args.out)
        print(f"{outcome.params}: validation AUTKC@5 {outcome.validation_autkc:.4f}", flush=True)
    print(table)
    if best is None:
        return
    report.plot_gains(rows, args.out)
    images = None if args.smoke else load_images(args.name, args.data).X_test
    report.plot_case_study(best, baseline, data, images, args.out)
    for name in () if args.no_sensitivity else ("k", "cross_entropy_epochs"):
        results = experiment.sensitivity(protocol, best, name, data)
        report.plot_sensitivity(results, name, best.params["loss"], args.out)


if __name__ == "__main__":
    arguments = parse_arguments()
    with gpu_workers() if arguments.gpus else joblib.parallel_config(n_jobs=arguments.jobs):
        run(arguments)
