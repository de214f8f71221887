"""Only old pickles import this, for the modules that were below it."""

from skautkc._migrations.pickles import register_training_modules

register_training_modules()
