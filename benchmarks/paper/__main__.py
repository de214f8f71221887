"""Runs the experiments of Wang et al. (2023) on one data set. Run it again to resume.

With --recipe, it fine-tunes as the authors' code does: torchvision's ResNet-18 on pixels from 0 to
1, flips, SGD with plain momentum of 0.9, a rate of 0.01 that drops tenfold after each third, a
decay of 0.001, batches of 128, k = 5, and the best epoch on a held-out tenth. Cross-entropy's
candidates vary the decay, those of autkc_exp the warm-up, and the mixed ones the loss and weight.
validation.png has each winner's validation score by epoch.

Otherwise it tunes each of --losses on a tenth of the training rows, refits it with each seed, and
scores the test set once. The reduced budget gives every loss as many candidates. The full one is
the paper's, and favours its losses: each gets 180 candidates, and cross-entropy 12. That is 2,052
fits on CIFAR-100, and needs GPUs. protocol.py has the grids.

--out gets results.csv and results.md, every candidate's validation score in trials.csv, and the
paper's plots. A gain's interval joins two half-widths in quadrature: that of compare_autkc over
the test rows, and Welch's over the seeds.
"""

import argparse
from pathlib import Path

import joblib

from benchmarks.data import load_class_names, load_images, load_rows
from benchmarks.paper import experiment, plots, recipe, tables
from benchmarks.paper.protocol import BASELINE, LOSSES, make_protocol
from skautkc.model_selection import gpu_workers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "name", nargs="?", choices=["cifar10", "cifar100", "tiny-imagenet", "places365"]
    )
    parser.add_argument("--data", type=Path, help="the folder of data sets")
    parser.add_argument("--out", type=Path, required=True, help="for results and checkpoints")
    parser.add_argument("--budget", choices=["reduced", "full"], help="reduced by default")
    parser.add_argument(
        "--recipe", action="store_true", help="no grid: the authors' settings, on CIFAR"
    )
    parser.add_argument(
        "--candidates",
        type=int,
        choices=range(1, recipe.MAX_CANDIDATES + 1),
        help="with --recipe, how many each method gets; all by default",
    )
    parser.add_argument(
        "--no-mixed", action="store_true", help="with --recipe, leave out our mixed losses"
    )
    parser.add_argument("--smoke", action="store_true", help="everything, briefly, on digits")
    parser.add_argument("--features", action="store_true", help="train the MLP on frozen features")
    parser.add_argument("--losses", nargs="+", choices=LOSSES, help="the rows")
    parser.add_argument("--epochs", type=int, help="instead of the budget's")
    parser.add_argument("--seeds", type=int, default=3, help="refits of each loss's winner")
    parser.add_argument(
        "--no-sensitivity", action="store_true", help="skip the k and warm-up plots"
    )
    parser.add_argument("--jobs", type=int, default=1, help="CPU processes for the searches")
    parser.add_argument("--gpus", action="store_true", help="search with a worker on each GPU")
    args = parser.parse_args()
    if args.seeds < 1 or (args.epochs is not None and args.epochs < 2):
        parser.error("--seeds must be 1 or more, and --epochs 2 or more")
    if args.recipe:
        if args.name not in ("cifar10", "cifar100"):
            parser.error("--recipe needs cifar10 or cifar100")
        if args.budget or args.features or args.losses or args.gpus or args.jobs != 1:
            parser.error(
                "--recipe has its own model and losses, and runs on one GPU if there is one"
            )
        if args.epochs is not None and args.epochs < recipe.FEWEST_EPOCHS:
            parser.error(f"--recipe needs {recipe.FEWEST_EPOCHS} epochs to keep its proportions")
    elif args.candidates or args.no_mixed:
        parser.error("--candidates and --no-mixed need --recipe")
    if args.smoke:
        if args.name or args.budget:
            parser.error("--smoke has its own data set and budget")
        args.name, args.budget = "digits", "smoke"
    elif not (args.name and args.data):
        parser.error("give a data set's name and --data, or --smoke")
    args.budget = args.budget or "reduced"
    args.features |= args.name in ("digits", "places365")
    return args


def run_recipe(args: argparse.Namespace) -> None:
    data = recipe.load_pixels(args.name, args.data)
    epochs = args.epochs or recipe.PAPERS_EPOCHS
    n_candidates = args.candidates or recipe.MAX_CANDIDATES
    methods = recipe.PAPERS_METHODS if args.no_mixed else recipe.METHODS
    recipe.run(args.name, data, epochs, args.seeds, n_candidates, args.out, methods)


def run_grids(args: argparse.Namespace) -> None:
    data = (load_rows if args.features else load_images)(args.name, args.data)
    protocol = make_protocol(args.name, args.budget, args.features, args.epochs, args.out)
    images = None if args.smoke else load_images(args.name, args.data).X_test
    names = {} if args.smoke else load_class_names(args.name, args.data)
    caption = (
        f"{args.name}, {'the MLP on features' if args.features else 'fine-tuned'}, {args.budget} "
        f"budget, {protocol.model.max_epochs} epochs, {args.seeds} seed{'s' * (args.seeds > 1)}"
    )
    rows, outcomes = [], []
    for loss in dict.fromkeys([BASELINE, *(args.losses or LOSSES)]):
        outcome = experiment.run_loss(protocol, loss, data, args.seeds)
        outcomes.append(outcome)
        rows.append(experiment.summarise(outcome, outcomes[0], data.y_test))
        table = tables.write_tables(rows, outcomes, args.name, caption, args.out)
        print(f"{outcome.params}: validation AUTKC@5 {outcome.validation_autkc:.4f}", flush=True)
    print(table)
    ours = [outcome for outcome in outcomes if outcome.params["loss"].startswith("autkc")]
    if not ours:
        return
    best = max(ours, key=lambda outcome: outcome.validation_autkc)
    plots.plot_gains(rows, args.out)
    plots.plot_case_study(best, outcomes[0], data.y_test, images, names, args.out)
    for name in () if args.no_sensitivity else ("k", "cross_entropy_epochs"):
        trials = experiment.sensitivity(protocol, best, name, data)
        plots.plot_sensitivity(trials, name, outcomes[0].validation_autkc, args.out)


if __name__ == "__main__":
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    with gpu_workers() if arguments.gpus else joblib.parallel_config(n_jobs=arguments.jobs):
        (run_recipe if arguments.recipe else run_grids)(arguments)
