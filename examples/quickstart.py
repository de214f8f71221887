"""Searches k, the learning rate and the weight decay on scikit-learn's digits, by AUTKC@5."""

from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skautkc import AUTKCClassifier, make_autkc_scorer, predict_top_k
from skautkc.metrics import make_multi_scorer

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
scorer = make_autkc_scorer(k=5)

model = AUTKCClassifier(hidden_layer_sizes=(256,), max_epochs=40, random_state=0)
grid = {"k": [1, 3, 5], "lr": [3e-3, 1e-2], "weight_decay": [0.01, 0.1]}
search = GridSearchCV(model, grid, scoring=scorer, cv=3, verbose=1).fit(X_train, y_train)
print("Best parameters:", search.best_params_)

# The baseline gets a search too.
baseline = GridSearchCV(
    make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    {"logisticregression__C": [0.01, 0.1, 1, 10, 100]},
    scoring=scorer,
    cv=3,
).fit(X_train, y_train)

report = make_multi_scorer(autkc=(5,), top_k=(1, 3, 5))
print(f"\nOn {len(y_test)} test rows:     AUTKC@5   top-1   top-3   top-5")
for name, fitted in {"AUTKCClassifier": search, "LogisticRegression": baseline}.items():
    scores = report(fitted, X_test, y_test).values()
    print(f"{name:21}", *(f"{score:7.4f}" for score in scores))

print("\nThe top five labels of the least certain rows, with their probabilities:")
labels, probabilities = predict_top_k(search, X_test, k=5, response_method="predict_proba")
for row in probabilities[:, 0].argsort()[:4]:
    ranking = zip(labels[row], probabilities[row], strict=True)
    print(f"true {y_test[row]}:", ", ".join(f"{label} ({p:.2f})" for label, p in ranking))
