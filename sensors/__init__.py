"""Raw sensor files to lazy, aligned xarray layers. Imports neither `fusion` nor torch."""
