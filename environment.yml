# geofuse with the two libraries that pip alone cannot install: PDAL and pyroSAR.
#   micromamba create -f environment.yml     (or: conda env create -f environment.yml)
name: geofuse
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  # The `pdal` metapackage would add every plugin.
  - python-pdal
  # pyroSAR needs GDAL's own bindings, psycopg2 and SpatiaLite.
  - gdal
  - psycopg2
  - libspatialite
  # Whatever links to GDAL, PROJ or GEOS shares the copy that PDAL uses.
  - rasterio
  - geopandas
  - pyogrio
  - pyproj
  - shapely
  - numba
  # For an NVIDIA GPU, write pytorch-gpu.
  - pytorch-cpu>=2.11
  - torchvision
  # The conda builds of pyroSAR and the other SAR readers are old and hold numpy at 1.26.
  - pip:
      - pyroSAR>=0.38
      - -e .[dev]
