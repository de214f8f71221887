"""Takes a folder with a subfolder of images for each class through both routes.

python examples/image_folder.py path/to/photos --image-size 224 --out rankings.png
"""

import argparse

from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit, train_test_split
from sklearn.pipeline import make_pipeline

from skautkc import AUTKCClassifier, AUTKCImageClassifier, BackboneFeatures, make_autkc_scorer
from skautkc.datasets import load_image_folder
from skautkc.plotting import RankingDisplay

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--backbone", default="vit_small_patch14_dinov2.lvd142m")
parser.add_argument("--weights", default=True, help="a weights file, instead of a download")
parser.add_argument("--image-size", type=int, default=140)
parser.add_argument("--epochs", type=int, default=5, help="of fine-tuning")
parser.add_argument("--out", default="rankings.png")
args = parser.parse_args()

paths, y = load_image_folder(args.folder, return_X_y=True)
train, test, y_train, y_test = train_test_split(paths, y, stratify=y, random_state=0)
scorer = make_autkc_scorer(k=5)
cv = StratifiedShuffleSplit(1, test_size=0.25, random_state=0)
backbone = {"backbone": args.backbone, "pretrained": args.weights, "image_size": args.image_size}

# Route 1. The backbone is frozen and learns nothing, so extracting once leaks nothing.
extractor = BackboneFeatures(**backbone, verbose=True)
grid = {"k": [3, 5], "lr": [1e-3, 3e-3]}
head = GridSearchCV(AUTKCClassifier(random_state=0), grid, scoring=scorer, cv=cv)
head.fit(extractor.fit_transform(train), y_train)
frozen = make_pipeline(extractor, head.best_estimator_)

# Route 2. Fine-tuning trains the whole network for each candidate.
network = AUTKCImageClassifier(**backbone, max_epochs=args.epochs, random_state=0, verbose=True)
tuned = GridSearchCV(network, {"k": [3, 5]}, scoring=scorer, cv=cv).fit(train, y_train)

for name, search, model in [("Frozen features", head, frozen), ("Fine-tuned", tuned, tuned)]:
    print(f"{name}, {search.best_params_}: test AUTKC@5 {scorer(model, test, y_test):.4f}")

best = frozen if head.best_score_ >= tuned.best_score_ else tuned
display = RankingDisplay.from_estimator(best, test[:6], y_test[:6], response_method="predict_proba")
display.figure_.savefig(args.out, dpi=120)
print("Wrote", args.out)
