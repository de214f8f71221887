"""The experiments of Wang et al. (2023), through the public API."""
