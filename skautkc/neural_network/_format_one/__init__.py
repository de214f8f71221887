"""How the release of format 1 read, planned and named a fit. Its stored files depend on all of it.

Nothing here may change a number: a checkpoint's name covers what each "auto" came to.
"""
