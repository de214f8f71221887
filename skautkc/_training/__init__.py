"""The skorch net behind the neural classifiers, with its batches and callbacks."""
