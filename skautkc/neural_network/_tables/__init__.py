"""The network of `AUTKCClassifier`, for numbers, categories and text."""
